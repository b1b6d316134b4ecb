import copy
import inspect
import json
import pickle

import diffusers
import numpy as np
import pytest
import torch

from postprint import InputError, PostprintWarning
from postprint.diffusion import difa
from postprint.diffusion.difa.algorithm.schedules import CLASSES
from postprint.diffusion.difa.files.pipelines import switch_scheduler

pytestmark = pytest.mark.filterwarnings("ignore:.*heun_may_worsen")

FLOW = {"prediction_type": "flow_prediction", "use_flow_sigmas": True}
VARIANTS = [
    *((family, {}) for family in CLASSES),
    ("dpm++", {"algorithm_type": "sde-dpmsolver++"}),
    ("dpm++", FLOW),
    ("flow", {"stochastic_sampling": True}),
]
NOISE = torch.randn(3, 2, 6, 6, generator=torch.Generator().manual_seed(0))
MEAN, VARIANCE = torch.rand(2, 2, 6, 6, generator=torch.Generator().manual_seed(1))


def make(family, **options):
    return getattr(diffusers, CLASSES[family])(**options)


def levels(scheduler, index):
    """The signal and noise in a step's sample, by each scheduler's documentation."""
    if not hasattr(scheduler, "sigmas"):
        power = scheduler.alphas_cumprod[scheduler.timesteps[index]]
        return power.sqrt(), (1 - power).sqrt()
    sigma = scheduler.sigmas[index]
    if "Flow" in type(scheduler).__name__ or scheduler.config.get("use_flow_sigmas"):
        return 1 - sigma, sigma
    norm = (1 + sigma**2).sqrt() if "Multistep" in type(scheduler).__name__ else 1
    return 1 / norm, sigma / norm


def run(scheduler, *, noise=NOISE, steps=5, refine=lambda x0, level: x0, results=None):
    """Sample with the exact denoiser of a Gaussian, in the form that the scheduler expects."""
    torch.manual_seed(0)
    scheduler.set_timesteps(steps)
    x = noise * getattr(scheduler, "init_noise_sigma", 1)
    for index, timestep in enumerate(scheduler.timesteps):
        if hasattr(scheduler, "is_scale_input_called"):
            scheduler.is_scale_input_called = True
        a, s = levels(scheduler, index)
        x0 = MEAN + a * VARIANCE / (a**2 * VARIANCE + s**2) * (x - a * MEAN)
        x0 = refine(x0, 2 * torch.log(a / s))
        eps = (x - a * x0) / s
        forms = {"epsilon": eps, "sample": x0, "flow_prediction": eps - x0}
        forms["v_prediction"] = (a * eps - s * x0) / (a**2 + s**2) ** 0.5
        output = forms[scheduler.config.get("prediction_type", "flow_prediction")]
        result = scheduler.step(output, timestep, x)
        if results is not None:
            results.append(result)
        x = result.prev_sample
    return x


@pytest.mark.parametrize(("family", "options"), VARIANTS)
def test_only_strength_zero_is_identical(family, options):
    plain = make(family, **options)
    assert torch.equal(run(difa.wrap(plain, strength=0)), run(plain))
    assert (run(difa.wrap(plain)) - run(plain)).abs().max() > 1e-3


@pytest.mark.parametrize(("family", "options"), [each for each in VARIANTS if each[0] != "heun"])
def test_wrapping_equals_refining_the_denoiser_itself(family, options):
    plain = make(family, **options, **({"clip_sample": False} if "dd" in family else {}))
    expected = run(plain, refine=difa.Refiner())
    torch.testing.assert_close(run(difa.wrap(plain)), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", sorted(CLASSES.keys() - {"flow", "euler_ancestral"}))
def test_the_three_forms_of_one_denoiser_agree(family):
    first, *others = (
        run(difa.wrap(make(family, prediction_type=form)))
        for form in ("epsilon", "v_prediction", "sample")
    )
    for other in others:
        torch.testing.assert_close(other, first, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("ddim", {"clip_sample_range": 0.5}),
        ("ddim", {"thresholding": True, "sample_max_value": 1.5}),
        ("ddpm", {"prediction_type": "v_prediction"}),
        ("euler", {"use_karras_sigmas": True}),
        ("euler_ancestral", {"prediction_type": "v_prediction"}),
        ("heun", {"clip_sample": True}),
    ],
)
def test_the_prediction_is_the_schedulers_own(family, options, monkeypatch):
    wrapped, seen, results = difa.wrap(make(family, **options)), [], []
    monkeypatch.setattr(
        wrapped.step.stepper.guidance, "correct", lambda x0, *_, **__: seen.append(x0)
    )
    run(wrapped, results=results)
    expected = [result.pred_original_sample for result in results]
    torch.testing.assert_close(seen, expected, atol=1e-4, rtol=0)


def test_clipping_left_in_a_config_by_another_scheduler_is_ignored():
    inherited = diffusers.DPMSolverMultistepScheduler.from_config(
        diffusers.DDPMScheduler(clip_sample=True).config
    )
    assert inherited.config.clip_sample
    assert torch.equal(run(difa.wrap(inherited)), run(difa.wrap(make("dpm++"))))


def test_heuns_stages_read_the_same_history():
    raw = []

    def refine(x0, level):
        replay = difa.Refiner()
        for earlier in raw[: len(raw) // 2 * 2]:
            replay(*earlier)
        raw.append((x0, level))
        return replay(x0, level)

    plain = make("heun")
    torch.testing.assert_close(run(difa.wrap(plain)), run(plain, refine=refine), atol=1e-4, rtol=0)


def test_repeated_timesteps_get_their_own_sigmas():
    plain = make("dpm++", use_karras_sigmas=True)
    expected = run(plain, steps=120, refine=difa.Refiner())
    assert len(set(plain.timesteps.tolist())) < 120
    torch.testing.assert_close(run(difa.wrap(plain), steps=120), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", ["ddim", "unipc", "heun"])
def test_a_sample_depends_on_no_batch_mate_or_earlier_call(family):
    wrapped = difa.wrap(make(family))
    together = run(wrapped)
    run(wrapped, noise=-NOISE, steps=3)
    assert torch.equal(run(wrapped), together)
    torch.testing.assert_close(run(wrapped, noise=NOISE[1:2]), together[1:2])


def test_ddim_can_start_again_without_setting_timesteps():
    wrapped = difa.wrap(make("ddim"))
    first = run(wrapped)
    wrapped.set_timesteps = lambda steps: None
    assert torch.equal(run(wrapped), first)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_a_copy_shares_no_history(clone):
    wrapped = difa.wrap(make("dpm++"))
    wrapped.set_timesteps(5)
    wrapped.step(NOISE, wrapped.timesteps[0], NOISE)
    twin, arguments = clone(wrapped), (NOISE.flip(0), wrapped.timesteps[1], NOISE)
    expected = twin.step(*arguments).prev_sample
    run(twin)
    assert wrapped.step_index == 1
    assert torch.equal(wrapped.step(*arguments).prev_sample, expected)


@pytest.mark.parametrize("family", CLASSES)
def test_the_copy_looks_like_the_original(family):
    plain = make(family)
    wrapped = difa.wrap(plain)
    assert (type(wrapped), wrapped.config) == (type(plain), plain.config)
    assert "step" not in vars(plain)
    for name in ("step", "set_timesteps"):
        assert inspect.signature(getattr(wrapped, name)) == inspect.signature(getattr(plain, name))


def test_wrapping_again_replaces_and_unwrapping_removes():
    plain = make("euler")
    strong = difa.wrap(plain, strength=2)
    assert torch.equal(run(difa.wrap(strong, strength=0.5)), run(difa.wrap(plain, strength=0.5)))
    assert torch.equal(run(difa.unwrap(strong)), run(plain))
    assert not torch.equal(run(strong), run(plain))


def test_a_learned_variance_is_passed_on_untouched():
    def last_step(variance):
        wrapped = difa.wrap(make("ddpm", variance_type="learned" if variance else "fixed_small"))
        wrapped.set_timesteps(5)
        for index, timestep in enumerate(wrapped.timesteps[2:4]):
            output = NOISE.roll(index, 0)
            output = (
                torch.cat([output, torch.full_like(output, variance)], 1) if variance else output
            )
            generator = torch.Generator().manual_seed(0)  # the draw is NOISE
            result = wrapped.step(
                model_output=output, timestep=timestep, sample=NOISE, generator=generator
            )
        return result

    assert torch.equal(last_step(4.0).pred_original_sample, last_step(None).pred_original_sample)
    torch.testing.assert_close(last_step(4.0).prev_sample - last_step(1.0).prev_sample, NOISE)


def test_a_step_with_no_signal_stays_out_of_the_history():
    plain = make("ddim", rescale_betas_zero_snr=True, timestep_spacing="trailing")
    wrapped = difa.wrap(plain)
    wrapped.set_timesteps(4)
    for timestep in wrapped.timesteps:
        result = wrapped.step(NOISE.flip(0), timestep, NOISE)
    assert result.prev_sample.isfinite().all()


@pytest.mark.parametrize("name", ["PNDM", "LCM", "DDIMInverse", "DPMSolverMultistepInverse"])
def test_an_unsupported_scheduler_gets_a_line_that_works(name, unconditional):
    unconditional.scheduler = getattr(diffusers, f"{name}Scheduler")()
    with pytest.raises(InputError, match=f"{name}Scheduler: not supported.*UniPC") as caught:
        difa.wrap(unconditional.scheduler)
    line = str(caught.value).partition("switch: ")[2].splitlines()[0]
    exec(line, {"pipe": unconditional, "diffusers": diffusers})
    assert run(difa.wrap(unconditional.scheduler)).isfinite().all()


def test_flow_matching_that_cannot_be_followed_is_refused():
    with pytest.raises(InputError, match="invert_sigmas"):
        difa.wrap(make("flow", invert_sigmas=True))
    with pytest.raises(InputError, match=r"diffusers\.FlowMatchEuler"):
        difa.wrap(diffusers.FlowMatchHeunDiscreteScheduler())
    with pytest.raises(InputError, match="per_token_timesteps"):
        difa.wrap(make("flow")).step(NOISE, 1.0, NOISE, per_token_timesteps=torch.ones(3, 2))


def test_heun_and_one_step_warn():
    with pytest.warns(PostprintWarning, match="tune.*heun_may_worsen"):
        difa.wrap(make("heun"))
    with pytest.warns(PostprintWarning, match="one_step"):
        assert torch.equal(run(difa.wrap(make("ddim")), steps=1), run(make("ddim"), steps=1))


def pictures(pipe, scheduler, **options):
    pipe.scheduler, generator = scheduler, torch.Generator().manual_seed(0)
    return pipe(num_inference_steps=4, generator=generator, output_type="np", **options).images


def assert_only_zero_is_identical(pipe, **options):
    plain = pipe.scheduler
    expected = pictures(pipe, plain, **options)
    np.testing.assert_array_equal(pictures(pipe, difa.wrap(plain, 0), **options), expected)
    assert np.abs(pictures(pipe, difa.wrap(plain), **options) - expected).max() > 1e-4


def test_inside_unconditional_pipelines(unconditional):
    assert_only_zero_is_identical(unconditional)
    assert_only_zero_is_identical(diffusers.DDIMPipeline(**unconditional.components), eta=0.5)


@pytest.mark.parametrize("family", ["ddim", "dpm++", "euler_ancestral", "heun"])
def test_inside_stable_diffusion(stable, embeddings, family):
    stable.scheduler = switch_scheduler(stable.scheduler, family)
    editor = diffusers.StableDiffusionImg2ImgPipeline(
        **stable.components, requires_safety_checker=False
    )
    assert_only_zero_is_identical(stable, eta=0.5, **embeddings)
    assert_only_zero_is_identical(editor, image=torch.rand(2, 3, 8, 8), strength=0.75, **embeddings)


@pytest.mark.parametrize("family", ["flow", "dpm++", "unipc"])
def test_inside_a_flow_transformer_whose_packed_tokens_are_flat(flux, embeddings, family):
    prompts = embeddings["prompt_embeds"]
    options = {
        "prompt_embeds": prompts,
        "pooled_prompt_embeds": prompts[:, 0],
        "height": 8,
        "width": 8,
    }
    flux.scheduler = plain = switch_scheduler(flux.scheduler, family)
    assert_only_zero_is_identical(flux, **options)
    auto, flat, grid = (
        pictures(flux, difa.wrap(plain, layout=layout), **options)
        for layout in ("auto", "flat", "grid")
    )
    assert np.array_equal(auto, flat)
    assert not np.array_equal(auto, grid)


def test_inside_a_flow_transformer_of_unpacked_latents(vae, embeddings):
    torch.manual_seed(0)
    widths = (
        "attention_head_dim",
        "joint_attention_dim",
        "caption_projection_dim",
        "pooled_projection_dim",
    )
    transformer = diffusers.SD3Transformer2DModel(
        sample_size=8,
        in_channels=4,
        out_channels=4,
        num_layers=1,
        num_attention_heads=1,
        **dict.fromkeys(widths, 8),
    )
    pipe = diffusers.StableDiffusion3Pipeline(
        transformer, make("flow", shift=3.0), vae, *[None] * 6
    )
    prompts = embeddings["prompt_embeds"]
    assert_only_zero_is_identical(
        pipe, prompt_embeds=prompts, pooled_prompt_embeds=prompts[:, 0], guidance_scale=1
    )


def test_a_saved_pipeline_has_no_trace_of_postprint(unconditional, tmp_path):
    plain = unconditional.scheduler
    unconditional.scheduler = difa.wrap(plain)
    unconditional.save_pretrained(tmp_path)
    index = json.loads((tmp_path / "model_index.json").read_text())
    assert index["scheduler"] == ["diffusers", "DDPMScheduler"]
    assert not any(b"postprint" in file.read_bytes() for file in tmp_path.rglob("*.*"))
    loaded = diffusers.DiffusionPipeline.from_pretrained(tmp_path)
    expected = pictures(unconditional, plain)
    np.testing.assert_allclose(pictures(loaded, loaded.scheduler), expected, atol=1e-5)
