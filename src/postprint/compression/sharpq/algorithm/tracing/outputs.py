"""What a model predicts, and the random direction that probes its Fisher matrix."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from postprint.core.errors import InputError
from .batches import tensors_in

_PROBE_TEMPERATURE = 2.0


class Prediction(NamedTuple):
    """A model's main output. Logits have their classes last. Padded tokens are left out.

    Attributes:
        is_guess: Only its shape says that it holds logits. A regression's has the same.
    """

    values: Tensor
    is_logits: bool
    is_guess: bool = False


def first_float(tree: Any) -> Tensor | None:
    """Return the first floating-point tensor, which by custom is a module's main value."""
    return next((each for each in tensors_in(tree) if each.is_floating_point()), None)


def main_output(output: Any) -> tuple[str, Tensor]:
    """Return `"logits"` or `"output"`, and the tensor in what a model returned.

    Logits are a mapping's `logits`, or else a `(samples, classes)` tensor outside any mapping.
    """
    is_mapping = isinstance(output, Mapping)
    is_named = is_mapping and isinstance(output.get("logits"), Tensor)
    values = output["logits"] if is_named else first_float(output)
    if values is None or not values.ndim:
        raise InputError(
            f"model: it returned a {type(output).__name__} with no floats for each sample. "
            "Make it return logits or features."
        )
    return "logits" if is_named or (not is_mapping and values.ndim == 2) else "output", values


def read_prediction(output: Any, mask: Tensor | None = None) -> Prediction:
    """Find the prediction in what a model returned."""
    name, values = main_output(output)
    values = values.float()
    if name == "logits" and values.ndim == 4:  # segmentation
        values = values.movedim(1, -1)
    is_logits = name == "logits" and values.ndim > 1 and values.shape[-1] > 1
    is_guess = not isinstance(output, Mapping)
    if is_logits and values.min() >= 0 and (values.sum(-1) - 1).abs().max() < 1e-4:
        values, is_guess = values.clamp(min=1e-30).log(), False  # the model ends in a softmax
    if is_logits and values.ndim == 2 and (values.norm(dim=1) - 1).abs().max() < 1e-4:
        is_logits = False  # normalized embeddings, whose softmax would hide any error
    if mask is not None and values.ndim == 3 and values.shape[:2] == mask.shape:
        values = values[mask.to(values.device)]
    return Prediction(values, is_logits, is_logits and is_guess)


def probe_direction(prediction: Prediction, generator: torch.Generator) -> Tensor:
    """Return a random `v` whose second moment is `diag(p) - p p^T`, or the identity.

    Back-propagating it gives a gradient whose second moment is proportional to the Fisher matrix.
    """
    values = prediction.values.detach()
    signs = torch.rand(values.shape, generator=generator).round_().mul_(2).sub_(1).to(values)
    if not prediction.is_logits:
        return signs
    probabilities = (values / _PROBE_TEMPERATURE).softmax(-1)
    direction = signs.mul_(probabilities.sqrt())
    return direction - probabilities * direction.sum(-1, keepdim=True)


def is_same(output: Any, expected: Any) -> bool:
    """Return whether two outputs differ by no more than the rounding of floats."""
    values, truth = read_prediction(output).values, read_prediction(expected).values
    return bool((values - truth).abs().max() <= 1e-3 * truth.abs().max())
