"""What each diffusers scheduler means by its sample and by the model's output.

Schedulers are known by their class's name, so that nothing here imports diffusers.
"""

import math
from typing import Any

from torch import Tensor

from postprint.core.errors import InputError, listing
from postprint.core.voice import if_flags

Scheduler = Any  # diffusers' schedulers share no typed interface
Pipeline = Any  # nor do its pipelines

CLASSES = {
    "ddim": "DDIMScheduler",
    "ddpm": "DDPMScheduler",
    "dpm++": "DPMSolverMultistepScheduler",
    "unipc": "UniPCMultistepScheduler",
    "euler": "EulerDiscreteScheduler",
    "euler_ancestral": "EulerAncestralDiscreteScheduler",
    "heun": "HeunDiscreteScheduler",
    "flow": "FlowMatchEulerDiscreteScheduler",
}
_FAMILIES = {name: family for family, name in CLASSES.items()}
_PREDICTIONS = ("epsilon", "v_prediction", "sample", "original_sample", "flow_prediction")


def family_of(scheduler: Scheduler) -> str:
    """Return a scheduler's key in `CLASSES`, or refuse it with the line that switches."""
    name = type(scheduler).__name__
    known = [
        _FAMILIES[cls.__name__] for cls in type(scheduler).__mro__ if cls.__name__ in _FAMILIES
    ]
    if not known and not hasattr(scheduler, "set_timesteps"):
        raise InputError(f"expected a diffusers scheduler, found {name}. Pass pipe.scheduler.")
    if not known:
        raise unsupported(name, flow=is_flow(scheduler))
    if known[0] == "flow" and scheduler.config.invert_sigmas:
        raise unsupported(f"{name} with invert_sigmas", flow=True)
    if (prediction := prediction_of(scheduler)) not in _PREDICTIONS:
        raise InputError(
            f'{name}: unknown prediction_type "{prediction}". difa reads {listing(_PREDICTIONS)}.'
        )
    return known[0]


def unsupported(what: str, *, flow: bool) -> InputError:
    """Return the error for a scheduler, or a use of one, that difa cannot follow."""
    family = "flow" if flow else "dpm++"
    line = f"pipe.scheduler = diffusers.{CLASSES[family]}.from_config(pipe.scheduler.config)"
    return InputError(
        f"{what}: not supported. difa follows {listing(CLASSES.values())}, from noise to data, "
        "with one noise level for the whole sample.\nIf your model can sample that way, switch: "
        + if_flags(f"--scheduler {family}", otherwise=line)
    )


def prediction_of(scheduler: Scheduler) -> str:
    """Return what the scheduler takes the model's output to be."""
    if any(cls.__name__.startswith("FlowMatch") for cls in type(scheduler).__mro__):
        return "flow_prediction"
    return str(scheduler.config.get("prediction_type", "epsilon"))


def is_flow(scheduler: Scheduler) -> bool:
    """Return whether the scheduler belongs to a flow-matching model."""
    return prediction_of(scheduler) == "flow_prediction"


class Schedule:
    """Reads one scheduler's present step."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        self.family = family_of(scheduler)
        self._source: Tensor | None = None
        self._sigmas: list[float] = []

    def levels(self, timestep: float | Tensor) -> tuple[float, float]:
        """Return `a` and `s`, where the sample given to this step is `a * x0 + s * eps`."""
        scheduler = self.scheduler
        if self.family in ("ddim", "ddpm"):
            power = float(scheduler.alphas_cumprod[int(timestep)])
            return math.sqrt(power), math.sqrt(1 - power)
        if scheduler.step_index is None:  # timesteps can repeat, so only the index finds sigma
            scheduler._init_step_index(timestep)
        if self._source is not scheduler.sigmas:  # one wait for the device in each run
            self._source, self._sigmas = scheduler.sigmas, scheduler.sigmas.tolist()
        sigma = self._sigmas[scheduler.step_index]
        if self.family in ("dpm++", "unipc"):
            signal, noise = scheduler._sigma_to_alpha_sigma_t(sigma)
            return signal, noise
        return (1 - sigma if self.family == "flow" else 1.0), sigma

    def weights(self, signal: float, noise: float) -> tuple[float, float] | None:
        """Return `A` and `B` of `x0 = A * sample + B * output`, unless `B` is 0 or infinite."""
        match prediction_of(self.scheduler):
            case "epsilon":
                weights = (1 / signal, -noise / signal) if signal else (0.0, 0.0)
            case "v_prediction":
                norm = math.hypot(signal, noise)
                weights = signal / norm**2, -noise / norm
            case "flow_prediction":
                weights = 1.0, -noise
            case _:
                weights = 0.0, 1.0
        return weights if weights[1] and math.isfinite(weights[1]) else None

    def clip(self, clean: Tensor) -> Tensor:
        """Return a clean prediction as the scheduler would clip or threshold it.

        A config keeps the keys of the scheduler that it came from, so the family decides which
        of them count.
        """
        config = self.scheduler.config
        can_threshold = self.family in ("ddim", "ddpm", "dpm++") or (
            self.family == "unipc" and config.predict_x0
        )
        if can_threshold and config.thresholding:
            clean = self.scheduler._threshold_sample(clean)
        elif self.family in ("ddim", "ddpm", "heun") and config.clip_sample:
            clean = clean.clamp(-config.clip_sample_range, config.clip_sample_range)
        return clean
