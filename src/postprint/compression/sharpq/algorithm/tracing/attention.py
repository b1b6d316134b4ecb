"""Quantizers on the operands of attention's two products, in `transformers` models."""

# transformers annotates only some of its functions.
# mypy: allow-untyped-calls

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from postprint.models.hub import quiet_transformers
from .batches import Batch
from .outputs import is_same

_IMPLEMENTATION = "sharpq"
_OPERANDS = ("query", "key", "probability", "value")


def expose_operands(model: nn.Module, sample: Batch) -> list[str]:
    """Pass each operand through an `nn.Identity` of its own, and return the names of those.

    An attention that does more than ours, such as capping its scores, is left as it was.
    """
    hosts = _hosts(model)
    candidates = {name: each for name, each in model.named_modules() if is_attention(each)}
    if not (hosts and candidates):
        return []
    expected = sample.run(model)
    before = [host.config._attn_implementation for host in hosts]
    use_quantized_attention(model)
    reached: set[nn.Module] = set()
    for module in candidates.values():
        operands_of(module)["query"].register_forward_hook(lambda at, *_: reached.add(at))
    try:
        is_faithful = is_same(sample.run(model), expected)
    except (RuntimeError, TypeError):
        is_faithful = False
    names = []
    for name, module in candidates.items():
        is_kept = is_faithful and operands_of(module)["query"] in reached
        del module.operands
        if is_kept:
            names += [f"{name}.operands.{operand}" for operand in operands_of(module)]
    if not names:
        _set_implementations(hosts, before)
    return names


def operands_of(module: nn.Module) -> nn.ModuleDict:
    """Return the modules that an attention's operands pass through, adding them if need be."""
    if not isinstance(operands := getattr(module, "operands", None), nn.ModuleDict):
        module.operands = operands = nn.ModuleDict({name: nn.Identity() for name in _OPERANDS})
    return operands


def use_quantized_attention(model: nn.Module) -> None:
    """Make the model compute its attention here."""
    from transformers import AttentionInterface, AttentionMaskInterface
    from transformers.masking_utils import eager_mask

    AttentionInterface.register(_IMPLEMENTATION, _attend)
    # Without a mask function of the same name, padding and causality would be ignored.
    AttentionMaskInterface.register(_IMPLEMENTATION, eager_mask)
    hosts = _hosts(model)
    _set_implementations(hosts, [_IMPLEMENTATION] * len(hosts))


def is_attention(module: nn.Module) -> bool:
    """Return whether a module is an attention that wraps no other."""
    named = [each for each in module.modules() if "Attention" in type(each).__name__]
    return named == [module] or isinstance(module, nn.MultiheadAttention)


def _hosts(model: nn.Module) -> list[Any]:
    return [each for each in model.modules() if hasattr(each, "set_attn_implementation")]


def _set_implementations(hosts: list[Any], names: list[str]) -> None:
    with quiet_transformers():
        for host, name in zip(hosts, names, strict=True):
            host.set_attn_implementation(name)


def _attend(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    scaling: float | None = None,
    position_bias: Tensor | None = None,
    **_: object,
) -> tuple[Tensor, Tensor]:
    operands: Mapping[str, Any] = getattr(module, "operands", {})

    def quantized(name: str, values: Tensor) -> Any:
        return operands[name](values) if name in operands else values

    key, value = quantized("key", key), quantized("value", value)
    if (sharing := query.shape[1] // key.shape[1]) > 1:  # grouped queries
        key, value = key.repeat_interleave(sharing, 1), value.repeat_interleave(sharing, 1)
    scale = query.shape[-1] ** -0.5 if scaling is None else scaling
    scores = quantized("query", query) @ key.transpose(2, 3) * scale
    for addition in (position_bias, attention_mask):
        if addition is not None:
            scores = scores + addition
    probabilities = quantized("probability", scores.softmax(-1))
    return (probabilities @ value).transpose(1, 2).contiguous(), probabilities
