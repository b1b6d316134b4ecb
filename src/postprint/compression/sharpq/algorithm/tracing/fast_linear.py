"""A faster way to multiply by a large weight on a CPU, for use while a block learns.

torch gives a linear layer to its BLAS, and a convolution to oneDNN. On AMD processors the second is
nearly twice as fast, and a linear layer is a convolution with a kernel of one.
"""

from collections.abc import Callable, Iterable
from functools import partial

import torch
from torch import Tensor, nn

from postprint.compression.sharpq.algorithm.tracing.layers import Layer

# Below these, setting up the kernel costs more than it saves.
_LEAST_WEIGHTS = 2**16
_LEAST_ROWS = 256


def faster_forwards(layers: Iterable[Layer]) -> dict[str, Callable[..., Tensor]]:
    """Return a stand-in for the `forward` of each large plain `nn.Linear` on a CPU, by name."""
    if not _is_faster():
        return {}
    return {
        layer.name: partial(_as_convolution, module)
        for layer in layers
        if type(module := layer.module) is nn.Linear and "forward" not in vars(module)
        if module.weight.is_cpu and module.weight.numel() >= _LEAST_WEIGHTS
    }


def _is_faster() -> bool:
    """The gain is from AVX-512, which the BLAS uses only on Intel's processors."""
    has_onednn: bool = torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
    return has_onednn and torch.backends.cpu.get_cpu_capability() == "AVX512"


def _as_convolution(module: nn.Linear, input: Tensor) -> Tensor:
    if input.numel() < _LEAST_ROWS * module.in_features:
        return nn.functional.linear(input, module.weight, module.bias)
    picture = input.reshape(1, -1, 1, module.in_features).permute(0, 3, 1, 2)
    # Dilating a kernel of one changes nothing, but keeps torch from going back to its BLAS.
    output = nn.functional.conv2d(picture, module.weight[..., None, None], module.bias, dilation=2)
    return output.permute(0, 2, 3, 1).reshape(*input.shape[:-1], -1)
