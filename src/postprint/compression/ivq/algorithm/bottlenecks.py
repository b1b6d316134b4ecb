"""The quantizers that a codec can have, behind one interface. Each spends 6 bits a layer."""

from typing import Any

from torch import Tensor, nn

from ..options import LATENT_WIDTH, Design
from .indices import CODES
from .layers import ResidualIVQ
from .stack import Output


class Bottleneck(nn.Module):
    """IVQ, or a baseline from vector-quantize-pytorch, on rows of shape `(n, 24)`."""

    def __init__(self, design: Design, options: dict[str, Any]) -> None:
        super().__init__()
        self._name, self.layers = design.quantizer, design.layers
        self.layer = _build(design, options)

    @property
    def tables(self) -> list[Tensor]:
        """The vectors that each layer stores. FSQ and LFQ have none."""
        if isinstance(self.layer, ResidualIVQ):
            return list(self.layer.tables.parameters())
        return list(self.layer.codebooks) if self._name == "vq_ema" else []

    def forward(self, rows: Tensor) -> Output:
        """Return the quantized rows, indices of shape `(n, layers)`, and one loss."""
        quantized, indices, *losses = self.layer(rows[None])
        loss = losses[0].sum() if losses else rows.new_zeros(())
        return quantized[0], indices[0].long(), loss

    def restore(self, indices: Tensor) -> Tensor:
        """Return the quantized rows from their indices."""
        if self._name in ("fsq", "lfq"):
            rows: Tensor = self.layer.indices_to_codes(indices[None])
        else:
            rows = self.layer.get_output_from_indices(indices[None])
        return rows[0]


def _build(design: Design, options: dict[str, Any]) -> Any:
    residual: dict[str, Any] = {
        "num_quantizers": design.layers,
        "codebook_dim": design.codebook_dim,
    }
    if design.quantizer in ("ivq", "ivq_hier"):
        variant = "yinyang" if design.quantizer == "ivq" else "hierarchical"
        return ResidualIVQ(LATENT_WIDTH, variant=variant, **(residual | options))
    from vector_quantize_pytorch import FSQ, LFQ, ResidualVQ

    if design.quantizer == "vq_ema":  # its revival of dead codes is off by default
        return ResidualVQ(
            dim=LATENT_WIDTH, codebook_size=CODES, kmeans_init=True, **residual, **options
        )
    groups = {"dim": LATENT_WIDTH, "num_codebooks": design.layers, "keep_num_codebooks_dim": True}
    # With the library's defaults both use fewer of their codes, and reconstruct worse.
    if design.quantizer == "fsq":
        return FSQ(levels=[4, 4, 4], preserve_symmetry=True, **groups, **options)
    return LFQ(codebook_size=CODES, soft_clamp_input_value=1.0, **groups, **options)
