import json
import shutil
import signal
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from torch import nn

from postprint import InputError, PostprintWarning
from postprint.compression import c2r
from postprint.compression.c2r.algorithm import distillation, evaluation, pool
from postprint.compression.c2r.files import storage
from postprint.compression.c2r.options import ATTACKS, METHODS, READINGS

FORMATS = Path(__file__).parents[3] / "formats"


def own_network():
    layers = nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(144, 3)
    return nn.Sequential(*layers)


def test_distilled_digits_beat_their_starting_images(digits):
    (x, y), found = digits, {}
    options = {"ipc": 1, "eps": 0.06, "steps": 80, "width": 16, "pool": 1, "training_steps": 60}
    for method in ("c2r", "random"):
        small = c2r.distill(x[:1400], y[:1400], method=method, **options)
        found[method] = c2r.evaluate(small, x[1400:], y[1400:], attacks="fgsm", seeds=2)
    for key in ("clean", "worst_case"):
        assert found["c2r"][key]["value"] > found["random"][key]["value"] + 0.03


def test_every_method_reading_and_switch_gives_its_own_set(three, brief):
    changes = [{"method": method} for method in METHODS[1:]] + [{"reading": x} for x in READINGS]
    changes += [{"curriculum": False}, {"eta": 0.9}, {"seed": 1}]
    sets = [c2r.distill(*three, **brief, **change) for change in changes]
    assert len({each.images.tobytes() for each in sets}) == len(changes)
    assert all(each.labels.tolist() == [0, 0, 1, 1, 2, 2] for each in sets)


def test_random_images_are_real_and_are_where_the_others_start(three, brief, monkeypatch):
    start = c2r.distill(*three, **brief, method="random")
    for image, label in zip(start.images, start.labels, strict=True):
        assert (three[0][three[1] == label] == image[..., 0]).all(axis=(1, 2)).any()
    monkeypatch.setattr(distillation, "LEARNING_RATE", 0)
    np.testing.assert_array_equal(c2r.distill(*three, **brief).images, start.images)


def test_every_form_of_the_input_gives_one_set_and_leaves_the_random_state(three, brief):
    (x, y), state = three, torch.get_rng_state()
    expected = c2r.distill(x, y, **brief)
    with torch.no_grad():
        found = c2r.distill(torch.tensor(x)[:, None] / 255, list(np.array([*"abc"])[y]), **brief)
    np.testing.assert_array_equal(found.images, expected.images)
    assert (found.classes, expected.classes) == (("a", "b", "c"), ("0", "1", "2"))
    assert torch.equal(state, torch.get_rng_state())
    images, labels = next(iter(torch.utils.data.DataLoader(found, batch_size=6)))
    torch.testing.assert_close(images[:, 0], torch.tensor(found.images[..., 0]) / 255)
    assert labels.tolist() == found.labels.tolist()


def test_no_copy_of_the_pixels_is_made(brief):
    x = np.random.default_rng(0).integers(256, size=(20_000, 15, 15, 3), dtype=np.uint8)
    c2r.distill(x[:10], np.arange(10) % 2, **brief)  # imports
    tracemalloc.start()
    c2r.distill(x, np.arange(len(x)) % 2, **brief)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 4


def test_a_small_class_is_repeated_with_noise(three, brief):
    x, y = three[0][:41], np.array([0] * 40 + [1])
    with pytest.warns(PostprintWarning, match=r"1 \(1\).*small_classes"):
        start = c2r.distill(x, y, **brief | {"ipc": 3}, method="random")
    np.testing.assert_array_equal(start.images[3, ..., 0], x[40])
    assert len({image.tobytes() for image in start.images[3:]}) == 3
    with pytest.warns(PostprintWarning, match="small_classes"):
        assert len(c2r.distill(x * 0, y, **brief)) == 4


def test_eta_follows_the_paper(three, brief):
    x, y = np.tile(three[0], (3, 1, 1)), np.tile(three[1], 3)
    sets = [c2r.distill(x, y, ipc=ipc, method="random") for ipc in (49, 50)]
    assert [each.recipe["distillation"]["eta"] for each in sets] == [0.4, 0.6]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"labels": np.zeros(60)}, "only the class"),
        ({"labels": np.zeros(59)}, "one label for each"),
        ({"labels": np.linspace(0, 1, 60)}, "whole numbers or names"),
        ({"images": np.full((60, 8, 8), -0.5)}, "already normalized"),
        ({"images": np.full((60, 8, 8), np.nan)}, "already normalized"),
        ({"images": np.zeros((60, 64))}, "expected images"),
        ({"images": np.zeros((60, 4, 4))}, "sides of 8"),
        ({"images": [np.zeros((8, 8)), np.zeros((9, 9))]}, "the same size"),
        ({"eps": 8}, "8/255"),
        ({"eta": 2}, "eta"),
        ({"ipc": 0}, "ipc"),
        ({"ipc": 5000}, "limit of 10,000"),
        ({"method": "ROME"}, 'Did you mean "rome"'),
        ({"model_fn": nn.Identity()}, "a function of no arguments"),
        ({"model_fn": lambda: nn.Linear(5, 3)}, "must turn images"),
        ({"model_fn": lambda: nn.Sequential(nn.Conv2d(1, 3, 8), nn.Flatten())}, "no torch.nn.Lin"),
    ],
)
def test_bad_input_is_explained(change, message, three, brief):
    with pytest.raises(InputError, match=message):
        c2r.distill(**{"images": three[0], "labels": three[1], **brief, **change})


def interrupt(monkeypatch, owner, name, after):
    """Press Ctrl-C once, after this many calls. Return the list of the calls that ran."""
    original, calls, pressed = getattr(owner, name), [], []

    def wrapper(*arguments):
        if len(calls) == after and not pressed:
            pressed.append(True)
            signal.raise_signal(signal.SIGINT)
        calls.append(name)
        return original(*arguments)

    monkeypatch.setattr(owner, name, wrapper)
    return calls


@pytest.mark.parametrize(
    ("reading", "finished", "side"),
    [("real_anchors", 2, 8), ("self_attack", 2, 16), ("self_attack", 3, 8), ("self_attack", 5, 8)],
)
def test_a_distillation_that_is_stopped_within_a_step_resumes_exactly(
    reading, finished, side, three, brief, monkeypatch, cache
):
    monkeypatch.setattr(distillation, "STEPS_A_POOL", 4)
    x = three[0].repeat(side // 8, axis=1).repeat(side // 8, axis=2)
    data, options = (np.stack([x, x // 2, x], axis=3), three[1]), {**brief, "steps": 7}
    expected = c2r.distill(*data, **options, reading=reading)
    # The rate is set after the loss has changed the queues, and before the pixels move.
    steps = interrupt(monkeypatch, distillation, "cosine", after=finished)
    networks = interrupt(monkeypatch, pool, "_record", after=9)
    with pytest.raises(KeyboardInterrupt):
        c2r.distill(*data, **options, reading=reading)
    resumed = c2r.distill(*data, **options, reading=reading)
    np.testing.assert_array_equal(resumed.images, expected.images)
    assert (len(steps), len(networks)) == (7, 2)
    assert not list((cache / "c2r").iterdir())


def test_a_released_checkpoint_resumes(three, brief, monkeypatch, tmp_path):
    """The file is from generated stripes, after two of four steps."""
    across = np.tile(np.array([40, 200], np.uint8), (8, 4))
    data = np.stack([across, across // 2, across.T, across.T // 2]), [0, 0, 1, 1]
    (folder := tmp_path / "work").mkdir()
    shutil.copy(FORMATS / "c2r.checkpoint.v1.safetensors", folder / "images")
    monkeypatch.setattr(storage, "cache_folder", lambda *_: folder)
    steps = interrupt(monkeypatch, distillation, "cosine", after=9)
    monkeypatch.setattr(distillation, "LEARNING_RATE", 0)  # so that the file's pixels come out
    saved = load_file(folder / "images")["images"]
    resumed = c2r.distill(*data, **brief)
    assert len(steps) == 2
    np.testing.assert_array_equal(resumed.images[..., 0], np.rint(255 * saved[:, 0]))


def test_an_interrupted_evaluation_resumes(three, brief, monkeypatch):
    small = c2r.distill(*three, **brief, method="random")
    expected = c2r.evaluate(small, *three, attacks="pgd", seeds=2)
    calls = interrupt(monkeypatch, evaluation, "find_correct", after=3)
    with pytest.raises(KeyboardInterrupt):
        c2r.evaluate(small, *three, attacks="pgd", seeds=2)
    assert c2r.evaluate(small, *three, attacks="pgd", seeds=2)["robust"] == expected["robust"]
    assert len(calls) == 4


def test_a_radius_of_zero_gives_the_clean_accuracy(three, brief):
    small = c2r.distill(*three, **brief, method="random")
    with pytest.warns(PostprintWarning, match="DLR.*autoattack_reduced"):
        report = c2r.evaluate(small, *three, attacks="all", eps=0, seeds=1)
    assert report["robust"] == dict.fromkeys(ATTACKS, report["clean"])
    assert (report["worst_case"], report["drop_rate"]) == (report["clean"], 0)


@pytest.mark.parametrize("model_fn", [None, own_network])
def test_the_saved_network_has_the_reported_accuracy(model_fn, three, brief, tmp_path):
    small = c2r.distill(*three, **brief | {"training_steps": 15}, model_fn=model_fn)
    x, y = three[0][three[1] > 0], three[1][three[1] > 0]  # a class may be absent
    options = {"attacks": "fgsm", "seeds": 1, "model_fn": model_fn, "eps": 0.2}
    report = c2r.evaluate(small, x, y, save_model=tmp_path, **options)
    model = c2r.load_model(*report["files"], model_fn=model_fn)
    images = (torch.tensor(x)[:, None] / 255).requires_grad_()
    nn.functional.cross_entropy(model(images), torch.tensor(y)).backward()
    attacked = (images + 0.2 * images.grad.sign()).clamp(0, 1)
    clean, still = (model(each).argmax(dim=1).numpy() == y for each in (images, attacked))
    assert report["clean"]["value"] == pytest.approx(clean.mean())
    assert report["robust"]["fgsm"]["value"] == pytest.approx((clean & still).mean())
    assert report["drop_rate"] == pytest.approx(1 - (clean & still).sum() / clean.sum())
    if model_fn:
        with pytest.raises(InputError, match="the same model_fn"):
            c2r.load_model(*report["files"])


@pytest.mark.filterwarnings("ignore:.*test_overlap")
def test_adversarial_training_resists_better(three, brief):
    small = c2r.distill(*three, **brief | {"ipc": 10, "training_steps": 30}, method="random")
    options = {"attacks": "pgd", "eps": 0.2, "seeds": 1, "model_fn": own_network}
    plain, hardened = (
        c2r.evaluate(small, *three, adversarial_training=flag, **options) for flag in (False, True)
    )
    assert hardened["worst_case"]["value"] > plain["worst_case"]["value"]
    assert hardened["adversarial_training"]


def test_intervals_cover_both_the_images_and_the_networks():
    right = np.arange(100) < np.array([[60], [60], [60]])
    assert evaluation.accuracy(right)["interval"] == pytest.approx([0.502, 0.691], abs=1e-3)
    right = np.arange(100) < np.array([[55], [60], [65]])
    low = 0.6 - np.hypot(0.098, 4.303 * 0.05 / np.sqrt(3))
    assert evaluation.accuracy(right)["interval"][0] == pytest.approx(low, abs=1e-3)


def test_unseen_test_classes_are_refused(three):
    with pytest.raises(InputError, match="classes that the training set lacks: 3"):
        c2r.evaluate(three, three[0], three[1] + 1)


def test_released_files_open():
    small = c2r.DistilledSet.load(FORMATS / "c2r.set.v1.npz")
    assert (small.images.shape, small.classes) == ((4, 8, 8, 1), ("across", "down"))
    assert small.recipe["training"]["steps"] == 30
    model = c2r.load_model(FORMATS / "c2r.model.v1.safetensors")
    assert model(torch.stack([image for image, _ in small])).argmax(dim=1).tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"header": json.dumps({"kind": "c2r.set", "format_version": 2})}, "Upgrade"),
        ({"header": json.dumps({"kind": "other", "format_version": 1})}, "expected a file of kind"),
        ({"header": json.dumps({"kind": "c2r.set", "format_version": 1})}, "'recipe' is missing"),
        ({"header": "{"}, "damaged"),
        ({"y": [0, 0, 1, 2]}, "damaged"),
        ({"x": np.zeros((4, 8, 8, 1))}, "damaged"),
        ({"classes": ["a", "a"]}, "damaged"),
    ],
)
def test_a_bad_set_is_refused(change, message, tmp_path):
    with np.load(FORMATS / "c2r.set.v1.npz") as arrays:
        np.savez(tmp_path / "bad.npz", **{**arrays, **change})
    with pytest.raises(InputError, match=message):
        c2r.DistilledSet.load(tmp_path / "bad.npz")
