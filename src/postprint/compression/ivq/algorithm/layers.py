"""The quantizers, as torch modules with vector-quantize-pytorch's calling convention."""

from typing import cast

import torch
from torch import Tensor, nn

from postprint.core.checks import MAX_ITEMS, check_count
from postprint.core.errors import InputError, check_choice
from .indices import BITS, as_indices
from .stack import Output, Stack, channels_last

_DIGIT_BITS = {"yinyang": (1,), "hierarchical": (1, 2, 3, 6)}


class ResidualIVQ(Stack):
    """Residual quantization to 6 bits a layer, from a table of 2 to 64 vectors a layer.

    A layer with digits of `b` bits cuts a vector into `6 / b` blocks, and gives each the nearest
    of `2 ** b` shared vectors. Tables start by k-means on the first training batch, and then
    learn by gradient: give the optimizer this module's parameters, and add `losses.sum()`.

    Args:
        dim: The size of a vector.
        num_quantizers: Layers.
        variant: `yinyang`: `b` is 1 in every layer. `hierarchical`: 1, 2, 3 and 6, in a cycle.
        codebook_dim: A multiple of 6. Vectors are projected to this size and back. Without it
            they are projected only if `dim` is no multiple of 6, to the next one.
        structure: The loss on the relations between codes: `cosine`, `paper` or `none`.
        structure_weight: By default 0.01 for `cosine` and 1 for `paper`.
        commitment_weight: The weight of the loss that draws inputs to their codes.
        quantize_dropout: Train each batch on a random number of the first layers.
        channel_first: Vectors lie along axis 1, as in `(batch, dim, height, width)`.

    Examples:
        >>> layer = ResidualIVQ(24)
        >>> quantized, indices, losses = layer(torch.randn(2, 50, 24))
        >>> tuple(indices.shape), tuple(losses.shape)
        ((2, 50, 4), (4,))
        >>> torch.equal(layer.get_output_from_indices(indices), quantized)
        True
    """

    def __init__(
        self,
        dim: int,
        num_quantizers: int = 4,
        *,
        variant: str = "yinyang",
        codebook_dim: int | None = None,
        structure: str = "cosine",
        structure_weight: float | None = None,
        commitment_weight: float = 0.25,
        quantize_dropout: bool = False,
        channel_first: bool = False,
    ) -> None:
        check_count("num_quantizers", num_quantizers, most=1_024)
        check_choice("variant", variant, _DIGIT_BITS)
        bits = (_DIGIT_BITS[variant] * num_quantizers)[:num_quantizers]
        super().__init__(
            dim, bits, codebook_dim, structure, structure_weight, commitment_weight, channel_first
        )
        self.variant, self.quantize_dropout = variant, quantize_dropout

    @property
    def codebooks(self) -> Tensor:
        """The vector of each code, shape `(layers, 64, codebook_dim)`."""
        return self._compose()

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Output:
        """Return `quantized` shaped like `x`, `indices` `(..., layers)` and `losses` `(layers,)`.

        Where the boolean `mask` of shape `(...)` is false, the index is -1 and the output zero.
        In `eval()` the losses are zero.
        """
        return self._quantize(x, mask, self._draw_depth())

    def get_codes_from_indices(self, indices: Tensor) -> Tensor:
        """Return each layer's vectors, shape `(layers, ..., codebook_dim)`."""
        return self._look_up(as_indices(indices))

    def get_output_from_indices(self, indices: Tensor) -> Tensor:
        """Return `quantized` from its indices, or a coarser one from their first layers."""
        return self._restore(as_indices(indices))

    def _draw_depth(self) -> int:
        if self.training and self.quantize_dropout:
            return int(torch.randint(self.num_quantizers, ())) + 1
        return self.num_quantizers


class IVQ(Stack):
    """One layer, with digits of `digit_bits` bits: 1, 2, 3 or 6. See `ResidualIVQ` for the rest."""

    def __init__(
        self,
        dim: int,
        *,
        digit_bits: int = 1,
        codebook_dim: int | None = None,
        structure: str = "cosine",
        structure_weight: float | None = None,
        commitment_weight: float = 0.25,
        channel_first: bool = False,
    ) -> None:
        check_count("digit_bits", digit_bits)
        if BITS % digit_bits:
            raise InputError(f"digit_bits: must divide 6, found {digit_bits}. Use 1, 2, 3 or 6.")
        bits = [digit_bits]
        super().__init__(
            dim, bits, codebook_dim, structure, structure_weight, commitment_weight, channel_first
        )

    @property
    def codebook(self) -> Tensor:
        """The vector of each code, shape `(64, codebook_dim)`."""
        return self._compose()[0]

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Output:
        """Return `quantized` shaped like `x`, `indices` of shape `(...)`, and one loss."""
        quantized, indices, losses = self._quantize(x, mask, 1)
        return quantized, indices[..., 0], losses[0]

    def get_codes_from_indices(self, indices: Tensor) -> Tensor:
        """Return the codes' vectors, shape `(..., codebook_dim)`."""
        return self._look_up(as_indices(indices)[..., None])[0]

    def get_output_from_indices(self, indices: Tensor) -> Tensor:
        """Return `quantized` from its indices."""
        return self._restore(as_indices(indices)[..., None])


class GroupedResidualIVQ(nn.Module):
    """A `ResidualIVQ` for each of `groups` equal parts of a vector, with its other arguments.

    Indices, losses, codes and `codebooks` gain a first axis, of groups.
    """

    def __init__(
        self,
        dim: int,
        groups: int = 1,
        num_quantizers: int = 4,
        *,
        variant: str = "yinyang",
        codebook_dim: int | None = None,
        structure: str = "cosine",
        structure_weight: float | None = None,
        commitment_weight: float = 0.25,
        quantize_dropout: bool = False,
        channel_first: bool = False,
    ) -> None:
        super().__init__()
        check_count("groups", groups, most=1_024)
        check_count("dim", dim, multiple_of=groups, most=MAX_ITEMS)
        self.dim, self.groups, self.channel_first = dim, groups, channel_first
        self._axis = 1 if channel_first else -1
        self.stacks = nn.ModuleList(
            ResidualIVQ(
                dim // groups,
                num_quantizers,
                variant=variant,
                codebook_dim=codebook_dim,
                structure=structure,
                structure_weight=structure_weight,
                commitment_weight=commitment_weight,
                quantize_dropout=quantize_dropout,
                channel_first=channel_first,
            )
            for _ in range(groups)
        )

    @property
    def codebooks(self) -> Tensor:
        """The vector of each code, shape `(groups, layers, 64, codebook_dim)`."""
        return torch.stack([stack.codebooks for stack in self._each_stack()])

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Output:
        """Return `quantized`, `indices` `(groups, ..., layers)` and `losses` `(groups, layers)`."""
        channels_last(x, self.dim, self.channel_first)
        stacks = self._each_stack()
        depth = stacks[0]._draw_depth()  # all groups drop the same layers
        parts = zip(stacks, x.chunk(self.groups, dim=self._axis), strict=True)
        outputs = [stack._quantize(part, mask, depth) for stack, part in parts]
        quantized, indices, losses = zip(*outputs, strict=True)
        return torch.cat(quantized, dim=self._axis), torch.stack(indices), torch.stack(losses)

    def get_codes_from_indices(self, indices: Tensor) -> Tensor:
        """Return each layer's vectors, shape `(groups, layers, ..., codebook_dim)`."""
        return torch.stack([stack._look_up(part) for stack, part in self._pair(indices)])

    def get_output_from_indices(self, indices: Tensor) -> Tensor:
        """Return `quantized` from its indices."""
        return torch.cat([stack._restore(part) for stack, part in self._pair(indices)], self._axis)

    def _each_stack(self) -> list[ResidualIVQ]:
        return cast(list[ResidualIVQ], list(self.stacks))

    def _pair(self, indices: Tensor) -> list[tuple[ResidualIVQ, Tensor]]:
        indices = as_indices(indices)
        if indices.ndim < 2 or len(indices) != self.groups:
            raise InputError(
                f"indices: expected shape ({self.groups}, ..., layers), found "
                f"{tuple(indices.shape)}. Pass them as the layer returned them."
            )
        return list(zip(self._each_stack(), indices, strict=True))
