"""Where the examples lie in a tensor."""

# torch annotates only some of its methods.
# mypy: allow-untyped-calls

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from torch import Tensor


@dataclass(frozen=True)
class Layout:
    """The axis of the examples, which they may share with their positions.

    Attributes:
        axis: Its place among the tensor's axes.
        order: With examples a and b, the axis runs `ab` if it is `whole`, `aabb` in `blocks`, or
            `abab` in `turns`.
    """

    axis: int
    order: Literal["whole", "blocks", "turns"]

    def fits(self, shape: Sequence[int], examples: int) -> bool:
        """Return whether a tensor of this shape can hold so many examples in this way."""
        size = shape[self.axis] if self.axis < len(shape) else 0
        if self.order == "whole":
            return size == examples
        return size > examples and size % examples == 0

    def split(self, tensor: Tensor, examples: int) -> Tensor:
        """Return a view with a new first axis. Each item is the tensor of a batch of one."""
        if self.axis == 0 and self.order != "turns":  # as nearly always
            return tensor.view(examples, tensor.size(0) // examples, *tensor.shape[1:])
        if self.order == "turns":
            return tensor.unflatten(self.axis, (-1, examples)).movedim(self.axis + 1, 0)  # type: ignore[no-any-return]
        return tensor.unflatten(self.axis, (examples, -1)).movedim(self.axis, 0)  # type: ignore[no-any-return]

    def spread(self, values: Tensor, shape: Sequence[int]) -> Tensor:
        """Return one value for each example, placed so that it broadcasts over their elements."""
        times = shape[self.axis] // len(values)
        line = values.repeat(times) if self.order == "turns" else values.repeat_interleave(times)
        return line.view(-1, *[1] * (len(shape) - self.axis - 1))


def layouts_for(
    shape: Sequence[int], axes: Iterable[int], examples: int, batch_axis: int = 0
) -> list[Layout]:
    """Return the layouts that fit a shape, the likeliest first, given the model's `batch_axis`."""
    axes = sorted(axes, key=lambda axis: axis != batch_axis)
    whole = [Layout(axis, "whole") for axis in axes]
    blocks, turns = (
        [Layout(axis, order) for axis in sorted(axes)] for order in ("blocks", "turns")
    )
    pairs = zip(turns, blocks, strict=True) if batch_axis else zip(blocks, turns, strict=True)
    folded = [layout for pair in pairs for layout in pair]
    return [layout for layout in whole + folded if layout.fits(shape, examples)]
