"""Checks that the first axis of each module's output really is that of the examples."""

# torch annotates only some of its methods.
# mypy: allow-untyped-calls

from collections.abc import Sequence

import torch
from torch import Tensor

from postprint.core.errors import InputError
from postprint.optimization.pergrad.torch.layers import Call


class Probe:
    """Sends a signal back from each half of the examples, to see that the other half gets none.

    Shapes alone cannot tell, since a sequence may be just as long as the batch.
    """

    def __init__(self) -> None:
        self._silent = slice(0)

    def run(self, output: Tensor, parameters: Sequence[Tensor]) -> None:
        """Make the backward passes, during which hooks call `inspect`. `.grad` is not touched."""
        for first in (0, 1):
            self._silent = slice(first, None, 2)
            signal = torch.randn(output.shape, generator=torch.Generator(), device="cpu")
            signal[self._silent] = 0
            torch.autograd.grad(
                output, parameters, signal.to(output), retain_graph=True, allow_unused=True
            )

    def inspect(self, name: str, call: Call, signal: Tensor) -> None:
        """Raise an `InputError` if the signal at a module's output has strayed."""
        check_shape(name, call, signal, may_fold=True)
        if (signal.unflatten(0, (call.examples, -1))[self._silent].abs() > 0).any():
            raise _wrong_axis(name, "reaches examples other than those of its first axis")


def check_shape(name: str, call: Call, signal: Tensor, *, may_fold: bool) -> None:
    """Refuse an output whose first axis cannot be the examples, or them and their positions."""
    folds = may_fold and call.rows > 0 and call.rows % call.examples == 0
    if not (call.rows in (1, call.examples) or folds):
        raise _wrong_axis(name, f"has shape {tuple(signal.shape)} in a batch of {call.examples}")


def _wrong_axis(name: str, problem: str) -> InputError:
    return InputError(
        f"{name}: its output {problem}. Examples must stay apart, along the first axis: use "
        "batch_first=True and a recurrent layer's output, not its state. Give what examples share "
        "a first axis of size 1, as in embedding(positions[None])."
    )
