import math

import numpy as np
import pytest
import torch
from scipy import stats

from postprint.claims import NotMeasured, Run
from postprint.diffusion.difa.algorithm.distances import frechet_distance
from postprint.diffusion.difa.api.sampling import denoise
from postprint.diffusion.difa.claims import claims, declarations, experiments
from postprint.diffusion.difa.files import digits
from postprint.diffusion.difa.files.features import DINOV2

BY_ID = {claim.id: claim for claim in claims}


@pytest.fixture(scope="module")
def mixture():
    return experiments.Mixture()


def test_the_mixtures_velocity_follows_from_its_density(mixture):
    angle, point = 1.2, torch.randn(1, 64, generator=torch.Generator().manual_seed(0))
    cos, sin, x = math.cos(angle), math.sin(angle), point[0].double().numpy()
    data, classes = (each.numpy() for each in digits.read_digits())
    densities, scores = [], []
    for group in (data[classes == label].astype(float) for label in range(10)):
        covariance = cos**2 * (np.cov(group.T) + 1e-3 * np.eye(64)) + sin**2 * np.eye(64)
        densities.append(
            len(group) * stats.multivariate_normal(cos * group.mean(0), covariance).pdf(x)
        )
        scores.append(np.linalg.solve(covariance, cos * group.mean(0) - x))
    noise = -sin * np.average(scores, axis=0, weights=densities)
    expected = cos * noise - sin * (x - sin * noise) / cos
    np.testing.assert_allclose(mixture(point, torch.tensor([[angle]]))[0], expected, atol=1e-4)


@pytest.mark.parametrize("family", ["dpm++", "flow"])
def test_many_exact_steps_reach_the_mixture(mixture, family):
    pipe, real = digits.digits_pipeline(mixture, family), mixture.draw(3000, 0)
    samples = denoise(pipe.unet, pipe.scheduler, 30, range(300)).flatten(1).double().numpy()
    assert frechet_distance(samples, real) < 1.3 * frechet_distance(mixture.draw(300, 1), real)


def test_training_follows_its_seed_alone_and_survives_a_damaged_cache(cache):
    state = torch.get_rng_state()
    first = digits.trained_perceptron(1, 5).last.weight
    assert torch.equal(digits.trained_perceptron(1, 5).last.weight, first)
    next(cache.rglob("*.npz")).write_bytes(b"cut")
    assert torch.equal(digits.trained_perceptron(1, 5).last.weight, first)
    assert not torch.equal(digits.trained_perceptron(2, 5).last.weight, first)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.fixture
def toy_size(monkeypatch):
    monkeypatch.setattr(experiments, "SAMPLES", 48)
    monkeypatch.setattr(experiments, "TRAINING_STEPS", 10)
    monkeypatch.setattr(declarations, "_seeds", lambda run: [1, 2])


@pytest.mark.usefixtures("toy_size")
def test_claims_at_toy_size():
    found = {
        name: BY_ID[name].measure(Run())
        for name in ("helps_at_5_steps", "helps_exact_score_5", "strength_zero_is_identical")
    }
    assert len({case.value for case in found["helps_at_5_steps"].cases.values()}) == 5
    assert found["helps_exact_score_5"].value < 0
    assert (found["strength_zero_is_identical"].value, found["strength_zero_is_identical"].n) == (
        0,
        8,
    )
    assert experiments.tuned_strength("dpm++", 3, 0.75, 0) in (0, 0.25, 0.5, 0.75, 1.25)
    with pytest.raises(NotMeasured, match="--preset full"):
        BY_ID["helps_cifar10_dpm_5"].measure(Run())


@pytest.fixture
def tiny_model(unconditional, tmp_path, monkeypatch):
    unconditional.save_pretrained(tmp_path)
    monkeypatch.setattr(experiments, "MODEL", str(tmp_path))


@pytest.mark.usefixtures("toy_size", "tiny_model")
def test_the_pipeline_calls_the_network_as_often():
    assert {arm["calls"] for arm in experiments.costs(0, 1).values()} == {5}
    assert BY_ID["same_network_calls"].measure(Run(preset="full")).value == 0


def test_the_time_claim_sees_both_overhead_and_extra_calls(monkeypatch):
    plain = {"calls": 5, "inside": 1.0, "outside": 0.0}
    for refined, ratio in (({"outside": 0.1}, 1.1), ({"calls": 10, "inside": 2.0}, 2.0)):
        rows = [{"plain": plain, "difa": plain | refined}]
        monkeypatch.setattr(declarations, "_costs", lambda run, rows=rows: rows)
        assert BY_ID["adds_little_time"].measure(Run()).value == pytest.approx(ratio)


@pytest.mark.hub_model(DINOV2)
@pytest.mark.usefixtures("tiny_model")
def test_random_pictures_are_far_from_cifar10(monkeypatch):
    monkeypatch.setattr(declarations, "CIFAR_PICTURES", 4)
    found = BY_ID["helps_cifar10_ddim_5"].measure(Run(preset="full"))
    plain, refined, _ = found.details
    assert found.value == pytest.approx(refined["kd"] - plain["kd"])
    assert plain["kd"] > 20
