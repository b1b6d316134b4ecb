"""Drawing the same pictures from a pipeline at several strengths."""

import contextlib
import dataclasses
import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from postprint.core.checkpoints import Checkpoints
from postprint.core.checks import MAX_ITEMS, MAX_REPEATS, check_count, check_seed
from postprint.core.errors import InputError, listing
from postprint.core.images import Pixels, as_pictures
from postprint.core.progress import note, progress
from postprint.core.voice import if_flags
from ..algorithm.schedules import Pipeline, Scheduler, family_of
from ..algorithm.wrapping import settings_of, with_settings

# These skip the scaling that Euler and Heun need, so `denoise` runs their networks instead.
_UNCONDITIONAL = ("DDPMPipeline", "DDIMPipeline", "DigitsPipeline")
_RESERVED = (
    *("generator", "latents", "num_images_per_prompt", "num_inference_steps", "output_type"),
    *("return_dict", "model_output", "timestep", "sample"),
)
_PICTURES = ("image", "mask_image")
_SHARED_CALLS = 2  # the first step has no history, so the second gets the same input too


def picture_seeds(seed: int, n: int, *, fresh: bool = False) -> list[int]:
    """Return a seed for each picture, so that none depends on `n` or on the batch size."""
    check_seed(seed)
    return list(map(int, np.random.SeedSequence(seed, spawn_key=(fresh,)).generate_state(n)))


@torch.no_grad()
def denoise(
    unet: Any,
    scheduler: Scheduler,
    steps: int,
    seeds: Sequence[int],
    *,
    device: str | torch.device = "cpu",
    shared: list[Tensor] | None = None,
    **options: Any,
) -> Tensor:
    """Return an unconditional network's sample for each seed.

    Args:
        unet: A `UNet2DModel`, or anything that is called like one.
        scheduler: Wrapped or not.
        steps: The solver's steps.
        seeds: One for each sample.
        device: Where the network runs.
        shared: The first outputs for these seeds at another strength. It is filled if empty.
        **options: For the scheduler's `step`.
    """
    generators = [torch.Generator().manual_seed(seed) for seed in seeds]
    if "generator" in inspect.signature(scheduler.step).parameters:
        options["generator"] = generators
    channels, size = unet.config.in_channels, unet.config.sample_size
    shape = (channels, size, size) if isinstance(size, int) else (channels, *size)
    noise = torch.stack([torch.randn(shape, generator=own) for own in generators])
    scheduler.set_timesteps(steps, device=device)
    family, shared = family_of(scheduler), [] if shared is None else shared
    sample: Tensor = noise.to(device, unet.dtype) * getattr(scheduler, "init_noise_sigma", 1)
    for index, timestep in enumerate(scheduler.timesteps):
        scaled = sample if family == "flow" else scheduler.scale_model_input(sample, timestep)
        output = shared[index] if index < len(shared) else unet(scaled, timestep).sample
        if len(shared) == index < _SHARED_CALLS:
            shared.append(output)
        if family != "ddpm":  # only DDPM has a use for a learned variance
            output = output[:, :channels]
        sample = scheduler.step(output, timestep, sample, **options).prev_sample
    return sample


@dataclasses.dataclass
class Sampler:
    """A pipeline, and how to call it. The pipeline is left as it was found.

    Attributes:
        pipe: If its scheduler is wrapped, all settings but the strength are kept.
        steps: The solver's steps.
        batch_size: Pictures for each call of the pipeline.
        options: The pipeline's other arguments. Pictures take turns with a list of prompts.
        store: It keeps finished batches, for this pipeline and these settings alone.
        network_calls: The calls behind each picture, once some are drawn.
    """

    pipe: Pipeline
    steps: int
    batch_size: int = 8
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    store: Checkpoints = dataclasses.field(default_factory=Checkpoints)
    network_calls: int = dataclasses.field(default=0, init=False)

    def __post_init__(self) -> None:
        check_count("steps", self.steps, most=MAX_REPEATS)
        check_count("batch_size", self.batch_size, most=MAX_ITEMS)
        if not hasattr(self.pipe, "scheduler"):
            raise InputError(f"pipe: expected a diffusers pipeline, found {self._name}.")
        family_of(self.pipe.scheduler)
        limit = self.pipe.scheduler.config.num_train_timesteps
        if self.steps >= limit > 1:
            raise InputError(f"steps: expected under the model's {limit:,}, found {self.steps:,}.")
        self._check_options()

    def draw(
        self, seeds: Sequence[int], strengths: Sequence[float], skip: int = 0
    ) -> Iterator[Pixels]:
        """Yield batches from picture `skip` on, shape `(strengths, batch, height, width, 3)`."""
        settings = settings_of(self.pipe.scheduler)
        schedulers = [
            with_settings(self.pipe.scheduler, dataclasses.replace(settings, strength=strength))
            for strength in strengths
        ]
        with progress("sampling", len(seeds) - skip, unit="seed") as advance:
            for start in range(skip, len(seeds), self.batch_size):
                batch = seeds[start : start + self.batch_size]
                name = "_".join(map(str, [start, batch[0], len(batch), hash(tuple(strengths))]))
                if kept := self.store.load(name):
                    if start == 0:
                        note("Resuming: pictures that were already drawn are reused.")
                    pictures, self.network_calls = kept.arrays["pictures"], kept.settings["calls"]
                else:
                    pictures = self._draw_batch(schedulers, batch, start)
                    self.store.save(name, {"pictures": pictures}, {"calls": self.network_calls})
                advance(len(batch))
                yield pictures

    @property
    def device(self) -> torch.device:
        """Where the networks run. With offloading, that is not where the pipeline rests."""
        return torch.device(getattr(self.pipe, "_execution_device", self.pipe.device))

    @property
    def _name(self) -> str:
        return type(self.pipe).__name__

    def _check_options(self) -> None:
        is_plain = self._name in _UNCONDITIONAL
        known = inspect.signature(self.pipe.scheduler.step if is_plain else self.pipe).parameters
        if unknown := [key for key in self.options if key not in known or key in _RESERVED]:
            raise InputError(
                f"{self._name}: cannot be given {listing(unknown)} here. Leave it out."
            )
        if not (is_plain or "batch_size" in known or self._conditions(0, 1)):
            in_python = "Give `prompt`, `prompt_embeds` or `class_labels`."
            advice = if_flags("Give --prompt or --prompts.", otherwise=in_python)
            raise InputError(f"{self._name}: needs to be told what to draw. {advice}")

    def _conditions(self, start: int, count: int) -> dict[str, Any]:
        """Return the options that have an entry for each picture, for one batch."""
        conditions: dict[str, Any] = {}
        for key, value in self.options.items():
            if value is None or not ("prompt" in key or key in ("class_labels", *_PICTURES)):
                continue
            is_stack = isinstance(value, Tensor | np.ndarray) and (
                key not in _PICTURES or value.ndim >= 4  # fewer axes are one picture's
            )
            entries = value if is_stack or isinstance(value, list | tuple) else [value]
            if not len(entries):
                raise InputError(f"{key}: the list is empty. Give at least one.")
            if isinstance(value, bool | dict):  # a switch, such as enhance_prompt
                continue
            rows = [row % len(entries) for row in range(start, start + count)]
            conditions[key] = value[rows] if is_stack else [entries[row] for row in rows]
        return conditions

    def _draw_batch(self, schedulers: list[Scheduler], seeds: Sequence[int], start: int) -> Pixels:
        shared: list[Tensor] = []
        arms = []
        for scheduler in schedulers:
            if self._name in _UNCONDITIONAL:
                options = {**self.options, "device": self.device, "shared": shared}
                sample = denoise(self.pipe.unet, scheduler, self.steps, seeds, **options)
                values = np.asarray((sample.float() / 2 + 0.5).permute(0, 2, 3, 1).cpu())
                self.network_calls = len(scheduler.timesteps)
            else:
                values = self._call_pipeline(scheduler, seeds, start)
            if not np.isfinite(values).all():
                raise InputError(
                    f"{self._name}: its pictures hold NaN or infinity at strength "
                    f"{settings_of(scheduler).strength:g}. Use float32, or a lower strength."
                )
            arms.append(as_pictures(values.clip(0, 1), place=f"the output of {self._name}"))
        return np.stack(arms)

    def _call_pipeline(self, scheduler: Scheduler, seeds: Sequence[int], start: int) -> Any:
        options = {**self.options, **self._conditions(start, len(seeds))}
        if "batch_size" in inspect.signature(self.pipe).parameters:
            options["batch_size"] = len(seeds)
        generators = [torch.Generator().manual_seed(seed) for seed in seeds]
        options |= {"num_inference_steps": self.steps, "generator": generators, "output_type": "np"}
        with self._lending(scheduler):
            try:
                output = self.pipe(**options)
            except ValueError as error:  # how diffusers refuses its inputs
                raise InputError(f"{self._name}: {error}") from error
        if not hasattr(output, "images"):
            raise InputError(f"{self._name}: makes no pictures, so it cannot be scored. Use wrap.")
        return np.asarray(output.images)

    @contextlib.contextmanager
    def _lending(self, scheduler: Scheduler) -> Iterator[None]:
        """Give the pipeline a scheduler, hide its progress bar and count its network's calls."""

        def count(*_: object) -> None:
            self.network_calls += 1

        self.network_calls = 0
        with contextlib.ExitStack() as restore:
            bar = getattr(self.pipe, "_progress_bar_config", {})
            restore.callback(self.pipe.set_progress_bar_config, **bar)
            restore.callback(setattr, self.pipe, "scheduler", self.pipe.scheduler)
            self.pipe.set_progress_bar_config(disable=True)
            self.pipe.scheduler = scheduler
            for name, part in self.pipe.components.items():
                if name.startswith(("unet", "transformer")) and part is not None:
                    restore.enter_context(part.register_forward_hook(count))
            yield
