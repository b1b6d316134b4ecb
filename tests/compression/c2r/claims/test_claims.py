import math

import pytest

from postprint.claims import NotMeasured, Run
from postprint.compression.c2r.algorithm.labeled_images import label_images
from postprint.compression.c2r.claims import claims, costs, declarations, experiments
from postprint.compression.c2r.options import DEFAULT_READING

CLAIMS = {claim.id: claim.measure for claim in claims}


@pytest.fixture
def toy(three, brief, monkeypatch):
    images = label_images(*three)
    splits = {"real": images.part(images.rows[:48]), "test": images.part(images.rows[48:])}
    monkeypatch.setattr(
        experiments, "load_data", lambda data: {**splits, "validation": splits["test"]}
    )
    monkeypatch.setitem(
        experiments.SCALES, "fashion_mnist", experiments.Scale("Digits", 8, 8, 4, 1, 1, 12)
    )
    monkeypatch.setattr(experiments, "STEPS", 2)
    monkeypatch.setattr(experiments, "TRAINING_STEPS", 2)


@pytest.mark.public_data("fashion_mnist", "cifar10")
@pytest.mark.parametrize(
    ("data", "shape"), [("fashion_mnist", (16, 16, 1)), ("cifar10", (32, 32, 3))]
)
def test_the_public_sets_load_with_validation_apart(data, shape, monkeypatch):
    monkeypatch.setattr(experiments, "REAL_IMAGES", 30)
    monkeypatch.setitem(experiments.SCALES, data, experiments.SCALES[data]._replace(test_images=20))
    splits = experiments.load_data(data)
    assert [(len(x.rows), x.shape) for x in splits.values()] == [(30, shape), *[(20, shape)] * 2]
    assert not set(splits["real"].rows) & set(splits["validation"].rows)


def test_every_task_runs_and_sharing_pools_changes_nothing(toy, monkeypatch):
    tasks = declarations._tasks(Run(preset="full"), "fashion_mnist", 1)
    tasks = {name: {**task, "attacks": ["fgsm"]} for name, task in tasks.items()}
    found = experiments.trial("fashion_mnist", 1, tasks)
    assert all(0 <= row["pgd"] <= row["clean"] <= 100 for row in found.values())
    arms = ["dm", "rome", "c2r", "real_anchors"]
    together = experiments._Trial("fashion_mnist", 1, arms)
    shared = [together._distill(experiments.ARMS[x]) for x in arms]
    assert len(together._pools) == 2
    monkeypatch.setattr(experiments._Trial, "_pool", lambda _, *rest: experiments.build_pool(*rest))
    alone = [
        experiments._Trial("fashion_mnist", 1, [x])._distill(experiments.ARMS[x]) for x in arms
    ]
    assert [x.fingerprint() for x in shared] == [x.fingerprint() for x in alone]


def test_figures_follow_from_the_trials(monkeypatch):
    def scores(arm, attacks=(), **_):
        levels = {"c2r": 50, "random": 44, "rome": 52, DEFAULT_READING: 50, "networks_only": 53}
        level = levels.get(arm, 49)
        return {"clean": 2 * level, "pgd": level, **{f"few {name}": level for name in attacks}}

    def pretend(_, function, jobs):
        return [{name: scores(**task) for name, task in job["tasks"].items()} for job in jobs]

    monkeypatch.setattr(Run, "map", pretend)
    run = Run(preset="full", seed=1)
    for name, expected in {
        "beats_random_clean": (12, 20),
        "beats_random_attacked_cifar10": (6, 4),
        "keeps_clean_accuracy_cifar10": (2, 3),
        "keeps_clean_accuracy": (2, 8),
        "readings": (-3, 5),
        "curriculum_helps": (1, 4),
        "adversarial_training": (6, 3),
        "autoattack": (0.5, 20),
    }.items():
        found = CLAIMS[name](run)
        assert (found.value, found.n) == expected, name
    assert [case.value for case in CLAIMS["most_robust"](run).cases.values()] == [1, -2, 1]
    with pytest.raises(NotMeasured, match="--preset full"):
        CLAIMS["most_robust_cifar10"](Run(seed=1))


def test_the_speed_is_shown_against_the_loop_with_and_without_our_layers(monkeypatch):
    ours = {"pool_seconds": 1, "iteration_seconds": 4}
    row = {**ours, "usual_loop_seconds": 20, "fused_loop_seconds": 10}
    monkeypatch.setattr(Run, "map", lambda _, function, jobs, timed: [row] * len(jobs))
    found = CLAIMS["faster_than_usual_loop"](Run(preset="full"))
    assert [found.value, *(x["ratio"] for x in found.details)] == pytest.approx([4, 4, 2])
    assert found.setting.endswith("the ratio is 2.0")


def test_the_timed_and_the_exact_jobs_run(toy, monkeypatch):
    monkeypatch.setattr(costs, "TIMED_ITERATIONS", 2)
    monkeypatch.setattr(costs, "PEER_IMAGES", 4)
    assert all(map(math.isfinite, costs.time_distillation("fashion_mnist", 1).values()))
    assert costs.compare_searches(1)["rank_correlation"] > 0.5
    assert CLAIMS["attacks_stay_in_bounds"](Run(seed=1)).value <= 1e-6
    assert costs.distill_noise(1, 20) == 20 * 32 * 32 * 3
