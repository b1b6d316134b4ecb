import math

import numpy as np
import pytest

from postprint import InputError, PostprintError
from postprint.representation import worlds
from postprint.representation.worlds import Task
from postprint.representation.worlds.algorithm import geometry
from postprint.representation.worlds.algorithm.adaptation import (
    normalized_improvement,
    screen,
    tuning_examples,
)
from postprint.representation.worlds.algorithm.convergence import (
    Agreement,
    compare_layers,
    neighboring,
)
from postprint.representation.worlds.algorithm.training import Fitter, draw_chunk
from postprint.representation.worlds.api import studies
from postprint.representation.worlds.api.model import definitions
from postprint.representation.worlds.options import SIZES

pytestmark = pytest.mark.filterwarnings("ignore:.*(no_gap|text_on_cpu)")


def score(value, metric="accuracy", noise=0.0):
    return {"metric": metric, "value": value, "standard_error": noise, "unparseable": 0.0}


def forbid_steps(monkeypatch):
    monkeypatch.setattr(Fitter, "step", lambda *_: pytest.fail("it trained again"))


def test_cka_is_the_papers_formula_and_ignores_rotation_and_scale():
    rng = np.random.default_rng(0)
    a, b = (x - x.mean(axis=0) for x in rng.normal(size=(2, 30, 5)))
    turned = 7 * a @ np.linalg.qr(rng.normal(size=(5, 5)))[0] + 3
    norm = np.linalg.norm
    expected = [1, 1, norm(a.T @ b) ** 2 / norm(a.T @ a) / norm(b.T @ b)]
    assert compare_layers([[a], [turned], [b]], "cka_biased")[0, 0] == pytest.approx(expected)


def test_models_of_different_worlds_are_not_compared(tiny, model):
    other = worlds.train(worlds.World.cities(40), "distance", steps=1)
    with pytest.raises(InputError, match="model 2: was trained on another world"):
        worlds.similarity([model, other])
    for metric in ("cka", "rsa", "neighbors"):
        assert worlds.similarity([model, model], metric) == pytest.approx(np.ones((3, 2, 2)))


def test_the_interval_over_models_covers_the_truth():
    sets = [run for count in (1, 2) for run in neighboring("abcdefg", count) for _ in range(3)]
    agreement, rng, held = Agreement(sets), np.random.default_rng(0), 0
    pairs, means = (agreement.disjoint(2), agreement.disjoint(1)), np.repeat([0.6, 0.8], 21)
    assert (pairs[0].sum(), pairs[1].sum()) == (7 * 4 * 9, 7 * 6 * 9)
    for _ in range(80):  # a lucky model is like all others, so pairs are far from independent
        quality = rng.normal(means, 0.1)
        low, high = agreement.estimate(np.outer(quality, quality), *pairs).interval
        held += low < 0.8**2 - 0.6**2 < high
        assert high - low < 0.3
    assert held >= 72
    alone = Agreement(sets[::3])
    assert alone.estimate(np.ones((14, 14)), alone.disjoint(1)).interval == (-math.inf, math.inf)


def test_convergence_averages_disjoint_models_and_resumes(tiny, world, tmp_path, monkeypatch):
    options = {"tasks": "distance,triarea,angle,compass", "steps": 2, "out": tmp_path}
    found = worlds.convergence(world, (1, 2), 2, **options)
    assert len({model["seed"] for model in found.models}) == 16
    pairs = [(at, set(x["tasks"])) for at, x in enumerate(found.models) if len(x["tasks"]) == 2]
    expected = np.mean([found.matrices[1, i, j] for i, a in pairs for j, b in pairs if not a & b])
    assert [(x["tasks_per_model"], x["layer"]) for x in found.groups][4] == (2, 1)
    assert found.groups[4]["value"] == pytest.approx(expected)
    assert found.gains[1]["value"] == pytest.approx(expected - found.groups[1]["value"])
    found.plot(tmp_path / "plot.png")
    forbid_steps(monkeypatch)
    again = worlds.convergence(world, [1], 2, **options)
    assert again.groups[0]["value"] == pytest.approx(found.groups[0]["value"])
    with pytest.raises(InputError, match="need 6 tasks, and there are 4"):
        worlds.convergence(world, [3], **options)


def test_normalized_improvement():
    before, old = score(1000, "error"), score(10, "error")
    found = [normalized_improvement(before, score(x, "error"), old) for x in (1000, 100, 10)]
    assert found == pytest.approx([0, 0.5, 1])
    assert normalized_improvement(score(0.5), score(0.6), score(0.9)) == pytest.approx(0.25)
    assert math.isnan(normalized_improvement(score(0.5, noise=0.02), score(0.9), score(0.52)))


@pytest.mark.parametrize("harm", [-0.15, -0.6])  # the second makes every task's mean negative
def test_the_screen_blames_only_the_task_that_spoils_its_pairs(world, harm):
    alone = {"a": 0.2, "b": 0.4, "c": 0.6, "d": 0.3}
    gains = {(): 0} | {(name,): value for name, value in alone.items()}
    for x, y in ["ab", "ac", "ad", "bc", "bd", "cd"]:
        gains[x, y] = max(alone[x], alone[y]) + (harm if x == "a" else 0.1)
    rest = {"old": dict.fromkeys(alone, score(1)), "error": 5, "old_error": 1, "decoded": [[0, 0]]}
    runs = {
        tuned: [
            {"new": {k: score(1 if k in tuned else gain + noise * len(tuned)) for k in alone}}
            | rest
            for noise in (-0.01, 0, 0.01)
        ]
        for tuned, gain in gains.items()
    }
    found = worlds.Adaptation(**screen(runs, None), world=world)
    assert [row["value"] for row in found.transfer] == pytest.approx(list(alone.values()))
    assert [row["value"] for row in found.interference] == pytest.approx([harm] * 3 + [0.1] * 3)
    assert [row["value"] for row in found.task_interference] == pytest.approx([harm] + [0.1] * 3)
    assert found.divergent == ["a"]


def test_new_entities_are_in_fine_tuning_alone(model, world):
    tasks, size = definitions(model), SIZES["small"]
    assert (
        draw_chunk(model._format, world.positions, tasks, size, 0, 0).tokens.max()
        < model._format.size
    )
    groups = tuning_examples(
        world.with_atlantis().positions, 40, tasks, ["compass"], size.tuning, 0
    )
    with_new = {task.name: 0 for task in tasks}
    for group in groups:
        with_new[group.task] += (group.entities >= 40).any(axis=1).sum()
    assert with_new == {"distance": 26, "compass": 10_026, "perimeter": 26}
    assert sum(len(group.entities) for group in groups) == 12_078


def test_tuning_helps_a_lie_does_not_and_no_step_is_no_gain(model, world, monkeypatch):
    monkeypatch.setattr(studies, "EVALUATED", 200)
    grown, before = (
        world.with_entities({"id": list("abc"), "x": [0.1] * 3, "y": [0.7, 0.8, 0.9]}),
        model.representations(),
    )

    def lying(points):
        is_new = np.isin(points[..., :1], grown.positions[40:, 0])
        return geometry.distance(np.where(is_new, -points, points))

    def gain(**options):
        found = worlds.adapt(model, grown, ["distance"], 1, steps=100, control=False, **options)
        return found.transfer[0]["value"]

    assert gain() > 0.1 > 0 > gain(define=Task("distance", 2, lying, "number"))
    np.testing.assert_array_equal(model.representations(), before)
    monkeypatch.setattr(Fitter, "step", lambda *_: None)
    assert gain() == 0


@pytest.mark.parametrize("size", ["small", "paper"])
def test_adaptation_resumes(tiny, world, tmp_path, monkeypatch, size):
    model = worlds.train(world, "distance,compass,angle", size=size, steps=2)
    arguments = model, world.with_atlantis(5), [("compass", "distance")], 1
    found = worlds.adapt(*arguments, out=tmp_path)
    sets = [(), ("distance",), ("compass",), ("distance", "compass")]
    assert [row["tasks"] for row in found.integration_error] == sets
    forbid_steps(monkeypatch)
    again = worlds.adapt(*arguments, out=tmp_path)
    assert (again.integration_error, again.control) == (found.integration_error, found.control)


def test_bad_adaptations_are_refused(tiny, model, world, monkeypatch):
    grown = world.with_atlantis()
    for arguments, message in [
        ((world,), "with some entities added"),
        ((worlds.World.cities(50),), "with some entities added"),
        ((grown, ["angle"]), 'unknown value "angle"'),
        ((grown, [model.tasks]), "one task or two"),
    ]:
        with pytest.raises(InputError, match=message):
            worlds.adapt(model, *arguments)
    monkeypatch.setattr(Fitter, "step", lambda *_: 1 / 0)
    with pytest.raises(
        PostprintError, match="1 of 2 jobs failed, the first being compass"
    ) as error:
        worlds.adapt(model, grown, ["compass"], 1)
    assert error.value.exit_status == 1
