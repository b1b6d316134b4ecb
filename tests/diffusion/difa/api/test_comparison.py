import copy

import diffusers
import numpy as np
import pytest
import torch
from PIL import Image

from postprint import InputError
from postprint.diffusion import difa
from postprint.diffusion.difa.api import comparison
from postprint.diffusion.difa.api.sampling import Sampler, picture_seeds
from postprint.diffusion.difa.claims.experiments import Mixture
from postprint.diffusion.difa.files.digits import digits_pipeline
from postprint.diffusion.difa.files.pipelines import switch_scheduler


def draw(pipe, strengths, n=3, batch_size=3, seed=0, **options):
    batches = Sampler(pipe, 4, batch_size, options).draw(picture_seeds(seed, n), strengths)
    return np.concatenate(list(batches), axis=1).astype(int)


@pytest.fixture(scope="module")
def toy():
    return digits_pipeline(Mixture(), "dpm++")


def test_shared_calls_give_the_stock_pipelines_pictures(unconditional):
    calls = []
    with unconditional.unet.register_forward_hook(lambda *_: calls.append(1)):
        found = draw(unconditional, (0, 0.75))
    assert len(calls) == 4 + 2
    for strength, arm in zip((0, 0.75), found, strict=True):
        unconditional.scheduler = difa.wrap(unconditional.scheduler, strength)
        generators = [torch.Generator().manual_seed(seed) for seed in picture_seeds(0, 3)]
        expected = unconditional(3, generators, num_inference_steps=4).images
        np.testing.assert_array_equal(arm, expected)


def test_euler_is_scaled_for_an_unconditional_network(unconditional):
    options = {"timestep_spacing": "trailing", "prediction_type": "v_prediction"}
    unconditional.scheduler = diffusers.DDIMScheduler(clip_sample=False, **options)
    expected = draw(unconditional, (0,))
    unconditional.scheduler = diffusers.EulerDiscreteScheduler(**options)
    assert np.abs(draw(unconditional, (0,)) - expected).max() <= 1  # they are one solver


def test_prompts_take_turns_whatever_the_batch_size(stable, embeddings):
    before = stable.scheduler
    together = draw(stable, (0.75,), **embeddings)
    assert np.abs(draw(stable, (0.75,), batch_size=1, **embeddings) - together).max() <= 1
    first = draw(stable, (0.75,), **{key: value[:1] for key, value in embeddings.items()})
    assert (np.abs(first - together).max(axis=(0, 2, 3, 4)) > 1).tolist() == [False, True, False]
    assert stable.scheduler is before


def test_a_text_pipeline_is_compared_and_its_calls_are_counted(stable, embeddings, photos):
    stable.scheduler = switch_scheduler(stable.scheduler, "heun")
    found = difa.compare(stable, photos, steps=2, n=16, strength=0, encoder="pixels", **embeddings)
    assert (found.network_calls, found.verdict) == (3, "inconclusive")
    assert found.kd_difference.interval == (0, 0)
    assert found.baseline == found.difa


def test_a_wrapped_pipeline_keeps_its_other_settings(unconditional):
    usual = draw(unconditional, (0, 0.75))
    unconditional.scheduler = difa.wrap(unconditional.scheduler, strength=3, layout="flat")
    flat = draw(unconditional, (0, 0.75))
    assert [np.array_equal(*pair) for pair in zip(usual, flat, strict=True)] == [True, False]


@pytest.mark.parametrize(("planted", "verdict"), [(0.0, "worse"), (1.25, "better")])
def test_the_verdict_and_the_tuning_find_a_planted_strength(toy, planted, verdict):
    [reference] = draw(toy, (planted,), n=600, batch_size=600, seed=1)
    options = {"steps": 4, "n": 300, "batch_size": 300, "encoder": "pixels"}
    assert difa.compare(toy, reference, strength=1.25, **options).verdict == verdict
    assert difa.tune(toy, reference, strengths=[1.25], **options).best_strength == planted


def test_a_gain_that_fresh_seeds_do_not_confirm_is_dropped(toy, monkeypatch):
    [reference] = draw(toy, (1.25,), n=400, batch_size=400, seed=1)
    seen, real = [], comparison._draw

    def fluke(sampler, encoder, seeds, strengths):
        seen.append(set(seeds))
        return real(sampler, encoder, seeds, strengths if len(seen) == 1 else (0, 0))

    monkeypatch.setattr(comparison, "_draw", fluke)
    found = difa.tune(
        toy, reference, steps=4, n=200, batch_size=200, strengths=[1.25], encoder="pixels"
    )
    assert (found.strength, found.verdict, found.best_strength) == (1.25, "inconclusive", 0)
    assert not seen[0] & seen[1]


def test_without_a_reference_there_is_only_the_grid(toy, tmp_path):
    found = difa.compare(toy, steps=4, batch_size=3)
    assert (found.n, found.verdict, found.baseline) == (8, None, None)
    grid = np.asarray(Image.open(found.save_grid(tmp_path / "grid.png")))
    np.testing.assert_array_equal(grid[24:152:16, 4:132:16], found.pictures[0, 0])
    np.testing.assert_array_equal(grid[-132:-4:16, -132:-4:16], found.pictures[1, 7])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n": 15}, "n: expected a whole number from 16 to"),
        ({"n": 10**9}, "to 5,000"),
        ({"steps": 0}, "steps: "),
        ({"steps": 5000}, "steps: "),
        ({"strength": -1}, "strength: "),
        ({"seed": -1}, "seed: "),
        ({"encoder": "dino"}, 'Did you mean "dinov2"'),
        ({"prompt": "a cat"}, "cannot be given prompt"),
        ({"return_dict": False}, "cannot be given return_dict"),
        ({"generator": None}, "cannot be given generator"),
    ],
)
def test_bad_arguments_are_named(unconditional, photos, options, message):
    with pytest.raises(InputError, match=message):
        difa.compare(unconditional, photos, **{"steps": 3, "n": 16, "encoder": "pixels"} | options)


def test_a_missing_prompt_and_broken_pictures_are_errors(stable, embeddings):
    with pytest.raises(InputError, match="Give `prompt`"):
        difa.compare(stable, steps=2)
    with pytest.raises(InputError, match=r"StableDiffusionPipeline: .*divisible"):
        difa.compare(stable, steps=2, height=9, **embeddings, width=9)
    with pytest.raises(InputError, match="NaN"):
        difa.compare(stable, steps=2, n=1, guidance_scale=np.inf, **embeddings)


def test_one_strength_must_be_in_a_list(toy, photos):
    with pytest.raises(InputError, match="strengths: expected a list"):
        difa.tune(toy, photos, steps=2, strengths=0.5)


def test_pictures_and_masks_take_turns_in_any_form(stable, embeddings):
    painter = diffusers.StableDiffusionInpaintPipeline(
        **stable.components, requires_safety_checker=False
    )
    values = torch.rand(2, 4, 8, 8, generator=torch.Generator().manual_seed(0))
    images, masks = values[:, :3], values[:, 3:].round()

    def paint(image, mask):
        return draw(painter, (0.75,), image=image, mask_image=mask, **embeddings)

    both, first = paint(images, masks), paint(images[0], masks[0])
    assert (np.abs(first - both).max(axis=(0, 2, 3, 4)) > 1).tolist() == [False, True, False]
    arrays = (each.permute(0, 2, 3, 1).numpy() for each in (images, masks))
    assert np.abs(paint(*arrays) - both).max() <= 1


def test_an_offloaded_pipeline_runs_where_its_hooks_say(unconditional):
    pytest.importorskip("accelerate")
    offloaded = copy.deepcopy(unconditional)
    offloaded.enable_sequential_cpu_offload(device="cpu")
    assert (offloaded.device.type, Sampler(offloaded, 2).device.type) == ("meta", "cpu")


@pytest.mark.parametrize("family", ["ddim", "ddpm"])
def test_a_switched_scheduler_clips_only_if_the_models_own_did(family):
    for plain in (diffusers.EulerDiscreteScheduler(), diffusers.HeunDiscreteScheduler()):
        assert not switch_scheduler(plain, family).config.clip_sample
    assert switch_scheduler(diffusers.DDPMScheduler(), family).config.clip_sample
