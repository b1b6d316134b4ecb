"""What the quantizers share: tables in a residual stack, with projections, masks and losses."""

import math
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from postprint.core.checks import MAX_ITEMS, check_count, check_number
from postprint.core.errors import InputError, check_choice
from . import structure as structures
from .codebooks import Table
from .indices import BITS, CODES

Output = tuple[Tensor, Tensor, Tensor]


class Stack(nn.Module):
    """Tables that each quantize what the earlier ones left."""

    codebook_size = CODES

    def __init__(
        self,
        dim: int,
        digit_bits: Sequence[int],
        codebook_dim: int | None,
        structure: str,
        structure_weight: float | None,
        commitment_weight: float,
        channel_first: bool,
    ) -> None:
        super().__init__()
        check_count("dim", dim, most=MAX_ITEMS)
        check_choice("structure", structure, structures.DEFAULT_WEIGHTS)
        width = math.ceil(dim / BITS) * BITS if codebook_dim is None else codebook_dim
        check_count("codebook_dim", width, multiple_of=BITS, most=MAX_ITEMS)
        if structure_weight is None:
            structure_weight = structures.DEFAULT_WEIGHTS[structure]
        self.dim, self.codebook_dim, self.num_quantizers = dim, width, len(digit_bits)
        self.structure, self.channel_first = structure, channel_first
        self.structure_weight = check_number("structure_weight", structure_weight)
        self.commitment_weight = check_number("commitment_weight", commitment_weight)
        projects = codebook_dim is not None or width != dim
        self.project_in = nn.Linear(dim, width) if projects else nn.Identity()
        self.project_out = nn.Linear(width, dim) if projects else nn.Identity()
        self.tables = nn.ModuleList(Table(width, bits) for bits in digit_bits)

    def _each_table(self) -> list[Table]:
        return cast(list[Table], list(self.tables))

    def _compose(self) -> Tensor:
        return torch.stack([table.compose() for table in self._each_table()])

    def _quantize(self, x: Tensor, mask: Tensor | None, depth: int) -> Output:
        x = channels_last(x, self.dim, self.channel_first)
        shape = x.shape[:-1]
        if mask is not None:
            _check_mask(mask, shape)
            x = x[mask]
        rows = self.project_in(x).reshape(-1, self.codebook_dim)
        with torch.autocast(rows.device.type, enabled=False):
            total, indices, losses = self._quantize_rows(rows, depth)
        if mask is not None:
            total = total.new_zeros(*shape, self.codebook_dim).index_put((mask,), total)
            indices = indices.new_full((*shape, self.num_quantizers), -1).index_put(
                (mask,), indices
            )
        output = self._finish(total.reshape(*shape, self.codebook_dim), mask)
        return output, indices.reshape(*shape, self.num_quantizers), losses

    def _quantize_rows(self, rows: Tensor, depth: int) -> Output:
        tables = self._each_table()
        stored = tables[0].vectors.dtype
        residual = rows = rows.to(torch.promote_types(stored, torch.float32))
        total = torch.zeros_like(rows, dtype=stored)
        indices = rows.new_full((len(rows), len(tables)), -1, dtype=torch.int64)
        codebooks, losses = [], []
        for layer, table in enumerate(tables):
            if self.training and not table.initialized:
                table.initialize(residual)
            codebooks.append(table.compose())
            indices[:, layer] = found = table.search(residual)
            chosen = codebooks[-1].index_select(0, found)
            if self.training:
                # A dropped layer stays in the graph, as DistributedDataParallel requires.
                losses.append(self._distance_loss(residual, chosen) * (layer < depth))
            if layer < depth:
                total += chosen.detach()
            residual = residual - chosen.detach()
        indices[:, depth:] = -1
        if rows.requires_grad:  # straight through; adding an exact zero keeps the value exact
            total = total + (rows - rows.detach()).to(stored)
        if not self.training:
            return total, indices, rows.new_zeros(len(tables))
        shared = self._structure_loss(torch.stack(codebooks).to(rows.dtype)) / len(tables)
        return total, indices, torch.stack(losses) + shared

    def _distance_loss(self, residual: Tensor, chosen: Tensor) -> Tensor:
        """Return `commitment_weight mse(r, sg(q)) + mse(sg(r), q)`, where `sg` stops gradients."""
        chosen = chosen.to(residual.dtype)
        commitment = functional.mse_loss(residual, chosen.detach(), reduction="sum")
        codebook = functional.mse_loss(chosen, residual.detach(), reduction="sum")
        return (self.commitment_weight * commitment + codebook) / max(residual.numel(), 1)

    def _structure_loss(self, codebooks: Tensor) -> Tensor | float:
        if self.structure == "none" or not self.structure_weight:
            return 0.0
        loss = structures.paper_loss if self.structure == "paper" else structures.cosine_loss
        return self.structure_weight * loss(codebooks)

    def _finish(self, total: Tensor, mask: Tensor | None) -> Tensor:
        output: Tensor = self.project_out(total)
        if mask is not None:  # the projection's bias must not fill masked positions
            output = output.masked_fill(~mask[..., None], 0)
        return output.movedim(-1, 1) if self.channel_first else output

    def _look_up(self, indices: Tensor) -> Tensor:
        if not indices.ndim or not 1 <= indices.shape[-1] <= self.num_quantizers:
            raise InputError(
                f"indices: expected up to {self.num_quantizers} layers on the last axis, found "
                f"shape {tuple(indices.shape)}. Pass them as the layer returned them."
            )
        codebooks = functional.pad(self._compose(), (0, 0, 0, 1))  # index -1 finds these zeros
        indices = functional.pad(indices, (0, self.num_quantizers - indices.shape[-1]), value=-1)
        return torch.stack([book[indices[..., layer]] for layer, book in enumerate(codebooks)])

    def _restore(self, indices: Tensor) -> Tensor:
        total, *others = self._look_up(indices)
        for codes in others:  # in the order of the forward pass, so the sums are equal
            total = total + codes
        return self._finish(total, (indices >= 0).any(dim=-1).to(total.device))


def channels_last(x: Tensor, dim: int, channel_first: bool) -> Tensor:
    """Check an input, and return it with its vectors along the last axis."""
    if not (isinstance(x, Tensor) and x.is_floating_point()):
        found = getattr(x, "dtype", type(x).__name__)
        raise InputError(f"x: expected a torch tensor of floats, found {found}. Convert it.")
    if x.ndim < 1 + channel_first or x.shape[1 if channel_first else -1] != dim:
        expected = f"(batch, {dim}, ...)" if channel_first else f"(..., {dim})"
        raise InputError(
            f"x: expected shape {expected}, found {tuple(x.shape)}. Check dim and channel_first."
        )
    return x.movedim(1, -1) if channel_first else x


def _check_mask(mask: Tensor, shape: torch.Size) -> None:
    if not (isinstance(mask, Tensor) and mask.dtype == torch.bool and mask.shape == shape):
        found = f"{mask.dtype} {tuple(mask.shape)}" if isinstance(mask, Tensor) else "no tensor"
        raise InputError(
            f"mask: expected booleans of shape {tuple(shape)}, found {found}. Mark each vector "
            "to keep with True."
        )
