"""A faster product for a step with a few rows, which is most of a duel's time on a CPU.

MKL takes almost twice as long over `x W'` with two rows as with one. `(W x')'` is the same
product, and has a better kernel until the rows are many.
"""

from typing import Any

import torch

_MOST_ROWS = 8


class _FewRowsLinear(torch.nn.Linear):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if not 1 < input.numel() // self.in_features <= _MOST_ROWS:
            return super().forward(input)
        product = torch.mm(self.weight, input.reshape(-1, self.in_features).T).T.contiguous()
        if self.bias is not None:
            product += self.bias
        return product.view(*input.shape[:-1], -1)


def for_few_rows(model: Any) -> Any:
    """Return a twin that shares a model's weights and hooks. The model is left as it is."""
    has_mkl: bool = torch.backends.mkl.is_available()  # type: ignore[no-untyped-call]
    suits = has_mkl and model.device.type == "cpu" and model.dtype == torch.float32
    return _twin(model) if suits else model


def _twin(module: Any) -> Any:
    if module is None:
        return None
    children = {name: _twin(child) for name, child in module._modules.items()}
    is_plain = type(module) is torch.nn.Linear and type(module.weight) is torch.nn.Parameter
    if not is_plain and children == module._modules:  # it may have a state, as rotary tables do
        return module
    twin = object.__new__(_FewRowsLinear if is_plain else type(module))
    vars(twin).update(vars(module), _modules=children)
    return twin
