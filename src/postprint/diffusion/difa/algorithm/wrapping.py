"""DiFA inside a diffusers scheduler.

Two methods are replaced on a copy of the scheduler. A subclass would write its own module into a
saved pipeline, and closures would make a deep copy share the original's history.
"""

import copy
import inspect
import math
from typing import Any, TypeVar

import torch
from torch import Tensor

from postprint.core.errors import warn
from ..options import GuidanceOptions
from .guidance import Guidance, log_snr_of, widen
from .schedules import Schedule, Scheduler, family_of, is_flow, unsupported

_Scheduler = TypeVar("_Scheduler")
_METHODS = ("step", "set_timesteps")


def wrap(
    scheduler: _Scheduler,
    strength: float = 0.75,
    window: int = 3,
    structure: float = 0.0,
    layout: str = "auto",
    channel_dim: int = 1,
) -> _Scheduler:
    """Return a copy of a diffusers scheduler that refines each prediction before it steps.

    The copy has the same class, config and signatures. Wrapping it again replaces the settings.

    Args:
        scheduler: DDIM, DDPM, DPM-Solver++, UniPC, Euler, Euler ancestral, Heun or flow matching.
        strength: How far to move from the consensus. At 0 the samples are unchanged, bit for bit.
        window: The earlier predictions that form the consensus.
        structure: Extra weight for those that resemble the present one.
        layout: `grid` filters along the sample's axes of space or time, and `flat` does not.
            `auto` is `flat` for vectors, and for the three axes of a flow model's packed tokens.
        channel_dim: The sample's axis of channels.

    Raises:
        InputError: A setting is out of range, or the scheduler is not supported.
    """
    settings = GuidanceOptions(strength, window, structure, layout, channel_dim)
    if strength:
        warn_of_heun(scheduler)
    return with_settings(scheduler, settings)


def unwrap(scheduler: _Scheduler) -> _Scheduler:
    """Return a copy of a scheduler without DiFA, whether or not it was wrapped."""
    plain = copy.copy(scheduler)
    for name in _METHODS:
        if isinstance(vars(plain).get(name), _Method):
            delattr(plain, name)
    return copy.deepcopy(plain)


def with_settings(scheduler: _Scheduler, settings: GuidanceOptions) -> _Scheduler:
    """Return a wrapped copy, with no advice about it."""
    family_of(scheduler)
    wrapped = unwrap(scheduler)
    stepper = _Stepper(wrapped, settings)
    for name in _METHODS:
        setattr(wrapped, name, _Method(stepper, name))
    return wrapped


def settings_of(scheduler: Scheduler) -> GuidanceOptions:
    """Return the settings that a scheduler was wrapped with, or else the defaults."""
    step = scheduler.step
    return step.stepper.guidance.settings if isinstance(step, _Method) else GuidanceOptions()


def warn_of_heun(scheduler: Scheduler) -> None:
    """Warn if this is the solver that DiFA is known to harm."""
    if family_of(scheduler) == "heun":
        warn(
            "heun_may_worsen",
            "difa made Heun's samples worse in our checks. Run tune on your model, or use dpm++.",
        )


class _Stepper:
    """The new bodies of a scheduler's two methods."""

    def __init__(self, scheduler: Scheduler, settings: GuidanceOptions) -> None:
        self.scheduler = scheduler
        self.guidance = Guidance(settings)
        self._schedule = Schedule(scheduler)
        self._last = -math.inf

    def original(self, name: str) -> Any:
        """Return the method that the scheduler's class defines."""
        return getattr(type(self.scheduler), name).__get__(self.scheduler)

    def set_timesteps(self, call: inspect.BoundArguments) -> Any:
        """Start a run."""
        self.guidance.reset()
        result = self.original("set_timesteps")(*call.args, **call.kwargs)
        if len(self.scheduler.timesteps) == 1 and self.guidance.settings.strength:
            warn("one_step", "difa has no effect on a single step. Use 2 or more.")
        return result

    def step(self, call: inspect.BoundArguments) -> Any:
        """Give the untouched solver a refined output."""
        given = call.arguments
        if given.get("per_token_timesteps") is not None:
            raise unsupported("per_token_timesteps", flow=True)
        if self.guidance.settings.strength:
            given["model_output"] = self._refine(
                given["model_output"], given["timestep"], given["sample"]
            )
        return self.original("step")(*call.args, **call.kwargs)

    def _refine(self, output: Tensor, timestep: float | Tensor, sample: Tensor) -> Tensor:
        if output.ndim > 1 and output.shape[1] == 2 * sample.shape[1]:
            mean, variance = output.chunk(2, dim=1)
            return torch.cat([self._refine(mean, timestep, sample), variance], dim=1)
        signal, noise = self._schedule.levels(timestep)
        log_snr, is_heun = log_snr_of(signal, noise), self._schedule.family == "heun"
        # DDIM and DDPM can start again without set_timesteps. Heun visits each level twice.
        if log_snr <= self._last and not is_heun:
            self.guidance.reset()
        self._last = log_snr
        if (weights := self._schedule.weights(signal, noise)) is None:
            return output
        of_sample, of_output = weights
        change = self.guidance.correct(
            self._schedule.clip(of_sample * widen(sample) + of_output * widen(output)),
            log_snr,
            packed=sample.ndim == 3 and is_flow(self.scheduler),
            hold=is_heun and self.scheduler.state_in_first_order,
        )
        return output if change is None else (widen(output) + change / of_output).to(output.dtype)


class _Method:
    """Stands in for a method. Pipelines read its signature to see what they may pass."""

    def __init__(self, stepper: _Stepper, name: str) -> None:
        self.stepper = stepper
        self.__name__ = name
        self.__signature__ = inspect.signature(stepper.original(name))

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return getattr(self.stepper, self.__name__)(self.__signature__.bind(*arguments, **options))
