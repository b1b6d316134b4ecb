"""A block's reconstruction problem, the form that every loss on it takes, and the baselines'.

Each loss `L` is quadratic in a block's error `e`, so it is given by its slope `dL/de / 2` alone:
that is what back-propagation needs, and `L` is the slope's inner product with `e`.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from postprint.core.errors import InputError
from ..options import SAMPLES_PER_STEP
from .tracing.activation_cache import ActivationCache, Cached
from .tracing.batches import Batch
from .tracing.outputs import Prediction, first_float, probe_direction, read_prediction

# From a batch's number and its error, as `(samples, positions, channels)`.
Slope = Callable[[int, Tensor], Tensor]
# The block's output on a batch, as it stands now.
Forward = Callable[[int], Any]
_FIMAQ_TEMPERATURE = 20.0


@dataclass(frozen=True, kw_only=True)
class Problem:
    """What is cached for one module. Each list has an entry for each calibration batch.

    Attributes:
        module: The quantized module.
        original: The same module in float.
        inputs: Its `(args, kwargs)` from the quantized blocks before it.
        float_inputs: Those in the float model.
        targets: Its outputs in the float model.
        channel_axis: Where an output has its channels.
        remainder: Gives the model's output on a batch, in float from this module's output on.
        frozen: The `id` of each weight that other modules share, and so must not change.
        step_size: The samples of one step of learning.
    """

    module: nn.Module
    original: nn.Module
    batches: Sequence[Batch]
    inputs: Sequence[Cached]
    float_inputs: Sequence[Cached]
    targets: Sequence[Cached]
    channel_axis: int
    remainder: Callable[[int, Any], Any]
    frozen: set[int]
    cache: ActivationCache
    step_size: int = SAMPLES_PER_STEP

    def as_positions(self, values: Tensor) -> Tensor:
        """Arrange an output as `(samples, positions, channels)`."""
        moved = (values if values.ndim > 1 else values[:, None]).movedim(self.channel_axis, -1)
        return moved.reshape(len(moved), -1, moved.shape[-1])

    def target(self, index: int) -> Tensor:
        """Return the float output on a batch, by position."""
        return self.as_positions(main_value(self.targets[index].take()))

    def has_one_shape(self) -> bool:
        """Return whether all samples have the same positions."""
        return len({self.target(index).shape[1:] for index in range(len(self.batches))}) == 1

    def error(self, index: int, output: Any) -> Tensor:
        """Return the output less its target, by position, and zero at padding."""
        error = self.as_positions(main_value(output)) - self.target(index)
        mask = self.batches[index].mask
        is_padded = mask is not None and mask.shape == error.shape[:2]
        return error * mask[..., None].to(error) if mask is not None and is_padded else error

    def predict(self, index: int, output: Any) -> Prediction:
        """Pass an output through the rest of the float model."""
        return read_prediction(self.remainder(index, output), self.batches[index].mask)

    def gradient(self, index: int, output: Any, direct: Callable[[Prediction], Tensor]) -> Tensor:
        """Back-propagate `direct(prediction)` to this module's output, by position."""
        main = main_value(output)
        leaf = main.detach().requires_grad_()
        # A copy, since the model may go on to change it in place.
        output = pytree.tree_map(lambda each: leaf.clone() if each is main else each, output)
        prediction = self.predict(index, output)
        if not prediction.values.requires_grad:  # the prediction does not depend on this module
            return self.as_positions(torch.zeros_like(main))
        (gradient,) = torch.autograd.grad(prediction.values, leaf, direct(prediction))
        return self.as_positions(gradient.nan_to_num(0, 0, 0))


def main_value(output: Any) -> Tensor:
    """Return the tensor that a block is judged by."""
    value = first_float(output)
    assert value is not None  # or the module would not have become a block
    return value


class Objective:
    """Squared error, and the base of the losses that change as the block learns.

    Attributes:
        refreshes: How often `refresh` is called, at even intervals from the first step.
    """

    refreshes = 0

    def __init__(self, problem: Problem, generator: torch.Generator) -> None:
        self._problem, self._generator = problem, generator

    def refresh(self, forward: Forward) -> None:
        """Look at the block as it is now."""

    def slope(self, index: int, error: Tensor) -> Tensor:
        """Return half the gradient of the loss on a batch."""
        return error

    def _probe(self, index: int, output: Any) -> Tensor:
        """Return a Fisher probe for each sample, with the largest and smallest drawn together."""
        direct = partial(probe_direction, generator=self._generator)
        gradient = self._problem.gradient(index, output, direct)
        size = gradient.square().mean((1, 2), keepdim=True).sqrt()
        return gradient / size.sqrt().clamp(min=1e-15)


class SquaredGradient(Objective):
    """BRECQ: each element's squared error, times its squared gradient."""

    refreshes = 1

    def refresh(self, forward: Forward) -> None:
        """Take the gradients."""
        indices, keep = range(len(self._problem.batches)), self._problem.cache.keep
        self._weights = [keep(self._probe(index, forward(index)).square()) for index in indices]
        self._mean = sum(float(each.take().mean()) for each in self._weights) / len(indices)

    def slope(self, index: int, error: Tensor) -> Tensor:
        """Return half the gradient of the loss on a batch."""
        weights: Tensor = self._weights[index].take()
        return weights.div_(self._mean).mul_(error) if self._mean else error


class FimaQ(Objective):
    """FIMA-Q: a low-rank and a diagonal Fisher estimate, from mean gradients of the KL."""

    refreshes = 5

    def __init__(self, problem: Problem, generator: torch.Generator) -> None:
        super().__init__(problem, generator)
        if not problem.has_one_shape():
            raise InputError("method: fimaq needs each block's samples first, and of one shape.")
        self._gradients: list[Tensor] = []
        self._errors: list[Tensor] = []
        self._references = [
            problem.cache.keep(problem.predict(index, target.take()).values)
            for index, target in enumerate(problem.targets)
        ]

    def refresh(self, forward: Forward) -> None:
        """Add a row of mean absolute gradients, and one of mean absolute errors."""
        problem, errors = self._problem, {}
        gradient_sum = error_sum = torch.zeros(())
        for index, reference in enumerate(self._references):
            output = forward(index)
            error = problem.error(index, output)
            gradient = problem.gradient(index, output, partial(_divergence_slope, reference.take()))
            gradient_sum = gradient_sum + gradient.abs().sum(0).flatten()
            error_sum = error_sum + error.abs().sum(0).flatten()
            errors[index] = problem.cache.keep(error)
        self._gradients.append(gradient_sum)
        self._errors.append(error_sum)
        rows, deltas = torch.stack(self._gradients), torch.stack(self._errors).cpu().double()
        rows, deltas = rows / rows.max().clamp(min=1e-30), deltas / deltas.max().clamp(min=1e-30)
        inverse = torch.linalg.pinv(deltas @ deltas.T, hermitian=True)
        diagonal = rows.mean(0)

        def low_rank(_: int, error: Tensor) -> Tensor:
            projected = (error.abs().flatten(1) @ rows.T).cpu().double()
            return torch.mm((projected @ inverse).to(rows), rows).view(error.shape) * error.sign()

        terms = [low_rank, lambda _, error: error * diagonal.view(error.shape[1:])]
        self._terms = [(term, inverse_value(term, errors)) for term in terms]

    def slope(self, index: int, error: Tensor) -> Tensor:
        """Return half the gradient of the loss on a batch."""
        return combined(self._terms, index, error)


def inverse_value(term: Slope, errors: Mapping[int, Cached]) -> float:
    """Return one over a term's mean on these batches, or 0 if it sees no error."""
    taken = ((index, kept.take()) for index, kept in errors.items())
    value = sum(float((term(index, error) * error).sum()) for index, error in taken) / len(errors)
    return 1 / value if 1e-30 < value < float("inf") else 0.0


def combined(terms: Iterable[tuple[Slope, float]], index: int, error: Tensor) -> Tensor:
    """Return the slope of a weighted sum. With no weight anywhere, it is that of squared error."""
    slopes = [term(index, error).mul_(weight) for term, weight in terms if weight]
    return sum(slopes[1:], slopes[0]) if slopes else error


def _divergence_slope(reference: Tensor, prediction: Prediction) -> Tensor:
    values = prediction.values.detach()
    if not prediction.is_logits:
        return values - reference
    return (values / _FIMAQ_TEMPERATURE).softmax(-1) - (reference / _FIMAQ_TEMPERATURE).softmax(-1)
