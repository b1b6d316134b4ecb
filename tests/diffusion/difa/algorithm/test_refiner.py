import numpy as np
import pytest
import torch
from scipy import ndimage, special

from postprint import InputError
from postprint.diffusion import difa

LEVELS = [-6.0, -3.5, -1.0, 0.5, 2.0, 5.0]


def predictions(*shape, seed=0):
    return torch.randn(len(LEVELS), *shape, generator=torch.Generator().manual_seed(seed))


def refine(steps, **settings):
    refiner = difa.Refiner(**settings)
    return torch.stack([refiner(x0, level) for x0, level in zip(steps, LEVELS, strict=True)])


def filtered(sample, taps):
    kernel = np.outer(taps, taps) if sample.ndim == 3 else np.array(taps, float)
    return ndimage.correlate(sample, kernel[None] / kernel.sum(), mode="constant")


def by_loops(steps, *, window, structure, flat):
    """One sample's refined predictions, straight from the equations."""

    def bands(p):
        low = filtered(p, [1] * 5)
        return [p.reshape(1, -1)] if flat else [low, p - low]

    refined = [steps[0]]
    for index in range(1, len(steps)):
        p, level, aligned, scores = steps[index], LEVELS[index], [], []
        for past in range(max(index - window, 0), index):
            q = sum(
                np.array(
                    [
                        (o - o.mean()) / o.std() * n.std() + n.mean()
                        for o, n in zip(*pair, strict=True)
                    ]
                )
                for pair in zip(bands(steps[past]), bands(p), strict=True)
            ).reshape(p.shape)
            cosine = np.sum(q * p) / np.linalg.norm(q) / np.linalg.norm(p)
            aligned.append(q)
            scores.append(structure * cosine - abs(level - LEVELS[past]))
        d = p - np.tensordot(special.softmax(scores), aligned, 1)
        r = d - p * np.sum(d * p) / np.sum(p * p)
        blurred = r if flat else filtered(r, [1, 4, 6, 4, 1])
        a, s = np.exp(level / 2), 1.0
        refined.append(
            p + 0.75 * s / (a + s) * (blurred + (1 - special.expit(level)) * (r - blurred))
        )
    return np.array(refined)


@pytest.mark.parametrize(("window", "structure"), [(3, 0.0), (1, 0.0), (4, 3.0)])
@pytest.mark.parametrize(
    ("shape", "layout"),
    [((3, 7, 6), "auto"), ((1, 2, 4), "auto"), ((2, 11), "auto"), ((5, 4), "flat")],
)
def test_agrees_with_loops_that_see_one_sample_at_a_time(shape, layout, window, structure):
    steps = predictions(2, *shape)
    found = refine(steps, window=window, structure=structure, layout=layout)
    for row in range(2):
        alone = steps[:, row].double().numpy()
        expected = by_loops(alone, window=window, structure=structure, flat=layout == "flat")
        np.testing.assert_allclose(found[:, row], expected, atol=1e-5)


def test_an_unfiltered_change_is_orthogonal_to_the_prediction():
    steps = predictions(3, 20)
    change = (refine(steps) - steps)[1:]
    assert change.norm(dim=2).min() > 0.1
    assert (change * steps[1:]).sum(dim=2).abs().max() < 1e-5


@pytest.mark.parametrize("scale", [0.0, 1.0])
def test_a_constant_history_changes_nothing(scale):
    steps = scale * predictions(2, 3, 8, 8)[:1].expand(len(LEVELS), -1, -1, -1, -1)
    torch.testing.assert_close(refine(steps), steps, atol=1e-5, rtol=0)


@pytest.mark.parametrize("channel_dim", [1, 2, -1])
def test_video_is_refined_frame_by_frame(channel_dim):
    frames = predictions(2, 4, 3, 6, 5)
    expected = refine(frames.flatten(1, 2)).reshape(frames.shape)
    axis = channel_dim % 5 + 1
    found = refine(frames.movedim(3, axis), channel_dim=channel_dim)
    torch.testing.assert_close(found.movedim(axis, 3), expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_computed_in_float32(dtype):
    steps = (300 * predictions(1, 2, 8, 8)).to(dtype)  # its squares overflow float16
    expected = refine(steps.float()).to(dtype)
    with torch.autocast("cpu", dtype):
        assert torch.equal(refine(steps), expected)


def test_history_is_dropped_on_reset_more_noise_or_a_new_shape():
    first, second = predictions(1, 2, 6, 6)[:2]
    refiner = difa.Refiner()
    refiner(first, 0.0)
    assert not torch.equal(refiner(second, 1.0), second)
    refiner.reset()
    assert torch.equal(refiner(first, 2.0), first)
    assert torch.equal(refiner(second, 1.0), second)
    assert torch.equal(refiner(first[:, :1], 2.0), first[:, :1])


def test_pure_noise_and_no_noise_stay_finite():
    refiner, levels = difa.Refiner(), [-np.inf, 0, np.inf]
    assert all(
        refiner(*pair).isfinite().all() for pair in zip(predictions(1, 9), levels, strict=False)
    )


def test_a_denoiser_is_refined_alike_in_each_run():
    steps = predictions(2, 1, 6, 6)
    denoise = difa.wrap_denoiser(lambda x, sigma, *, scale: scale * x)
    sigmas = [torch.full((2,), np.exp(-level / 2)) for level in LEVELS]
    for _ in range(2):
        found = [denoise(x, sigma, scale=2) for x, sigma in zip(steps, sigmas, strict=True)]
        torch.testing.assert_close(torch.stack(found), refine(2 * steps))
    with pytest.raises(InputError, match="one number for the whole batch"):
        denoise(steps[0], torch.tensor([1.0, 2.0]), scale=1)


@pytest.mark.parametrize(
    "settings",
    [
        {"strength": -0.1},
        {"strength": np.nan},
        {"strength": np.inf},
        {"strength": "1"},
        {"window": 0},
        {"window": 1.5},
        {"structure": np.nan},
        {"layout": "flatt"},
        {"channel_dim": 0},
        {"channel_dim": 4},
    ],
)
def test_bad_settings_are_named(settings):
    with pytest.raises(InputError, match=f"^{next(iter(settings))}: "):
        refine(predictions(1, 1, 4, 4), **settings)
