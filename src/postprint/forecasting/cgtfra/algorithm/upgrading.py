"""Add the three parts to a variate Transformer that someone else built."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from postprint.core.checks import check_number
from postprint.core.errors import InputError
from ..options import PARTS, check_parts, check_size
from .parts import DynamicGraph, FrequencyMaskResample, GraphMixer, alignment_loss


class _Maps:
    """One layer's attention and adjacency, from the latest forward pass."""

    def __init__(self) -> None:
        self.attention: Tensor | None = None
        self.adjacency: Tensor | None = None
        self.is_counted = False

    def __getstate__(self) -> dict[str, Any]:
        return vars(_Maps())  # tensors inside an autograd graph cannot be copied

    def record_attention(self, module: nn.Module, arguments: Any, named: Any) -> None:
        tokens = arguments[0] if arguments else next(iter(named.values()))
        self.attention, self.is_counted = _attention_map(module, tokens), False


class _GraphStage(nn.Module):
    """Stands in for a host's module, and keeps the adjacency that the host has no place for."""

    def __init__(self, graph: DynamicGraph | GraphMixer, maps: _Maps) -> None:
        super().__init__()
        self.graph, self.maps = graph, maps

    def forward(self, tokens: Tensor) -> Tensor:
        output, self.maps.adjacency = self.graph.forward(tokens)
        return output


class _ChannelsFirst(nn.Module):
    """Stands in for a 1x1 convolution, whose tokens lie along the last axis."""

    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, tokens: Tensor) -> Tensor:
        output: Tensor = self.inner(tokens.mT)
        return output.mT


class UpgradeHandle(nn.Module):
    """What `upgrade` returns. It is also `model.cgtfra`, where a copy of the model has its own."""

    def __init__(self, parts: tuple[str, ...], align_weight: float, layers: int) -> None:
        super().__init__()
        self._parts, self._align_weight = parts, align_weight
        self._maps = [_Maps() for _ in range(layers)]
        self.frequencies: FrequencyMaskResample | None = None

    def forward(self, output: Any) -> Any:
        """Change nothing: a `Sequential` host runs every child, and this is its last."""
        return output

    def loss(self) -> Tensor:
        """Return the weighted alignment loss of the latest forward pass, to add to your own."""
        if "cal" not in self._parts:
            return torch.zeros(())
        losses = map(alignment_loss, self._latest("attention"), self._latest("adjacency"))
        self._maps[0].is_counted = True
        return self._align_weight * torch.stack(list(losses)).mean()

    def graph(self) -> Tensor:
        """Return the latest pass's adjacency, averaged over its windows and layers.

        The shape is `(n_series, n_series)`, and `[i, j]` is how much series i reads series j.
        """
        if "dgl" not in self._parts:
            raise InputError('this model has no graph. Upgrade it with "dgl" among the parts.')
        return torch.stack(self._latest("adjacency")).detach().mean(dim=(0, 1))

    def _latest(self, name: str) -> list[Tensor]:
        found = [getattr(maps, name) for maps in self._maps]
        if any(each is None for each in found):
            raise InputError(
                "the model has not run since it was upgraded or copied. Run it first. If a copy "
                "ran, as in NeuralForecast, its handle is nf.models[0].cgtfra."
            )
        return found

    def _add_frequencies(self, module: nn.Module, arguments: Any, output: Tensor) -> Tensor:
        return output + self.frequencies(arguments[0]) if self.frequencies else output


def upgrade(
    model: nn.Module,
    n_series: int,
    lookback: int,
    parts: Sequence[str] = PARTS,
    *,
    align_weight: float = 0.1,
    embedding: str | None = None,
    layers: Mapping[str, str] | None = None,
) -> UpgradeHandle:
    """Add CGTFra's parts to a variate Transformer, in place. Make the optimizer afterwards.

    An iTransformer from neuralforecast or the Time-Series-Library is recognized by its shape, and
    loses its timestamp tokens. Any other model names its `embedding`, and also its `layers`
    unless they are torch's `TransformerEncoderLayer`. Tokens are `(batch, n_series, d_model)`.

    Args:
        model: The host. A neuralforecast model adds `handle.loss()` in its own training step;
            with any other, add it to your loss.
        n_series: The series, one token each.
        lookback: The steps in a window.
        parts: Any of `fmr`, `dgl` and `cal`. With none, the outputs are unchanged.
        align_weight: The weight of the alignment loss.
        embedding: The name of the module that turns `(batch, n_series, lookback)` into tokens.
            FMR is added to its output.
        layers: For each layer, the attention module's name and the feed-forward module's. DGL
            replaces the second. The first takes the tokens as its first argument, and is a
            `MultiheadAttention`, or has `query_projection`, `key_projection` and `n_heads`, or a
            method `attention_map(tokens)` that returns `(batch, [heads,] n_series, n_series)`.

    Raises:
        InputError: The model does not fit. It is then unchanged.

    Examples:
        >>> layer = nn.TransformerEncoderLayer(16, nhead=2, batch_first=True)
        >>> model = nn.Sequential(nn.Linear(24, 16), layer, nn.Linear(16, 6))
        >>> handle = upgrade(model, n_series=3, lookback=24, embedding="0")
        >>> loss = model(torch.randn(5, 3, 24)).abs().mean() + handle.loss()
        >>> handle.graph().shape
        torch.Size([3, 3])
    """
    chosen = check_parts(parts)
    check_size("n_series", n_series)
    check_size("lookback", lookback)
    check_number("align_weight", align_weight)
    _check_host(model, n_series)
    embedder = _find(model, embedding or "enc_embedding.value_embedding", "embedding")
    token = _probe(embedder, n_series, lookback)
    width = token.shape[-1]
    sites = _named_layers(model, layers) if layers else _known_layers(model)
    for attention, _ in sites:
        if not getattr(attention, "batch_first", True):
            raise InputError("upgrade: attention takes its batch second. Give batch_first=True.")
        if "cal" in chosen:
            _attention_map(attention, token)

    handle = UpgradeHandle(chosen, align_weight, len(sites))
    if "fmr" in chosen:
        handle.frequencies = FrequencyMaskResample(n_series, lookback, width).to(token)
        embedder.register_forward_hook(handle._add_frequencies)
    if chosen and embedding is None:
        stamped = model.get_submodule("enc_embedding")
        stamped.register_forward_pre_hook(_drop_timestamps, with_kwargs=True)
    for (attention, install), maps in zip(sites, handle._maps, strict=True):
        if "dgl" in chosen:
            install(DynamicGraph(n_series, width).to(token).train(model.training), maps)
        if "cal" in chosen:
            attention.register_forward_pre_hook(maps.record_attention, with_kwargs=True)
    model.add_module("cgtfra", handle)
    if any(kind.__module__.startswith("neuralforecast.") for kind in type(model).__mro__):
        vars(model)["training_step"] = functools.partial(_training_step, model)
        vars(model)["_fit"] = functools.partial(_fit_in_order, model)
    return handle


_Site = tuple[nn.Module, Callable[[DynamicGraph, _Maps], None]]


def _check_host(model: nn.Module, n_series: int) -> None:
    if not isinstance(model, nn.Module):
        raise InputError(f"upgrade: expected a torch module, found {type(model).__name__}.")
    if hasattr(model, "cgtfra"):
        raise InputError("upgrade: this model is upgraded already. Its handle is model.cgtfra.")
    if getattr(model, "n_series", n_series) != n_series:
        raise InputError(f"upgrade: the model has {model.n_series} series, not {n_series}.")
    if getattr(model, "futr_exog_size", 0):
        raise InputError(
            "upgrade: future covariates add tokens that are not series. Build the model "
            "without futr_exog_list."
        )


def _find(model: nn.Module, name: str, option: str) -> nn.Module:
    try:
        return model.get_submodule(name)
    except AttributeError:
        raise InputError(
            f'upgrade: {type(model).__name__} has no module "{name}". Give {option}= with names '
            "from model.named_modules()."
        ) from None


def _probe(embedder: nn.Module, n_series: int, lookback: int) -> Tensor:
    """Return the tokens of one empty window, which show their width, type and device."""
    like = next(embedder.parameters(), torch.zeros(()))
    modes = {module: module.training for module in embedder.modules()}
    try:
        with torch.no_grad():
            token = embedder.eval()(like.new_zeros(1, n_series, lookback))
    except (RuntimeError, TypeError, ValueError):
        token = None
    finally:
        for module, mode in modes.items():
            module.training = mode
    if not isinstance(token, Tensor) or token.shape[:-1] != (1, n_series):
        raise InputError(
            f"upgrade: the embedding does not turn (batch, {n_series}, {lookback}) into "
            f"(batch, {n_series}, d_model). Check lookback and embedding=."
        )
    return token


def _known_layers(model: nn.Module) -> list[_Site]:
    sites: list[_Site] = []
    for layer in model.modules():
        if isinstance(layer, nn.TransformerEncoderLayer):
            sites.append((layer.self_attn, functools.partial(_replace_linears, layer)))
        elif all(hasattr(layer, name) for name in ("attention", "conv1", "conv2")):
            attention = layer.get_submodule("attention")
            sites.append((attention, functools.partial(_replace_convolutions, layer)))
    if not sites:
        raise InputError(
            f"upgrade: {type(model).__name__} has no layer of a known shape. Name each layer's "
            'modules, as in layers={"blocks.0.attention": "blocks.0.feed_forward"}.'
        )
    return sites


def _named_layers(model: nn.Module, layers: Mapping[str, str]) -> list[_Site]:
    def replace(name: str, graph: DynamicGraph, maps: _Maps) -> None:
        model.set_submodule(name, _GraphStage(graph, maps))

    if not isinstance(layers, Mapping):
        raise InputError(
            f"upgrade: expected layers= to be a dict, found {type(layers).__name__}. Map each "
            "attention module's name to its feed-forward module's."
        )
    for name in layers.values():
        _find(model, name, "layers")
    return [(_find(model, a, "layers"), functools.partial(replace, f)) for a, f in layers.items()]


# These hosts spell out their feed-forward network, so each half of the graph takes one map's place.
def _replace_convolutions(layer: Any, graph: DynamicGraph, maps: _Maps) -> None:
    layer.conv1 = _ChannelsFirst(_GraphStage(graph.mixer, maps))
    layer.activation, layer.conv2 = nn.GELU(), _ChannelsFirst(graph.output)


def _replace_linears(layer: Any, graph: DynamicGraph, maps: _Maps) -> None:
    layer.linear1 = _GraphStage(graph.mixer, maps)
    layer.activation, layer.linear2 = nn.GELU(), graph.output
    layer.activation_relu_or_gelu = 0  # or torch's fused inference would pass the graph by


def _attention_map(module: Any, tokens: Tensor) -> Tensor:
    """Recompute a module's attention: hosts return none, or one after dropout."""
    if hasattr(module, "attention_map"):
        attention: Tensor = module.attention_map(tokens)
        return attention.mean(dim=1) if attention.ndim == 4 else attention
    if isinstance(module, nn.MultiheadAttention):
        projected = nn.functional.linear(tokens, module.in_proj_weight, module.in_proj_bias)
        (queries, keys, _), heads = projected.chunk(3, dim=-1), module.num_heads
    elif all(hasattr(module, name) for name in ("query_projection", "key_projection", "n_heads")):
        queries, keys = module.query_projection(tokens), module.key_projection(tokens)
        heads = module.n_heads
    else:
        raise InputError(
            f"upgrade: cannot tell how {type(module).__name__} attends. Give it a method "
            'attention_map(tokens), or leave "cal" out of the parts.'
        )
    queries, keys = (torch.unflatten(x, -1, (heads, -1)).transpose(1, 2) for x in (queries, keys))
    scale = getattr(getattr(module, "inner_attention", None), "scale", None)
    scores: Tensor = queries @ keys.mT * (scale or keys.shape[-1] ** -0.5)
    return scores.softmax(dim=-1).mean(dim=1)


def _drop_timestamps(module: nn.Module, arguments: Any, named: Any) -> tuple[Any, Any]:
    if len(arguments) > 1:
        arguments = (arguments[0], None, *arguments[2:])
    return arguments, {name: None if name == "x_mark" else each for name, each in named.items()}


def _fit_in_order(model: Any, *arguments: Any, **named: Any) -> Any:
    """Stop neuralforecast shuffling the series at each step: the parts know them by position."""
    return type(model)._fit(model, *arguments, **{**named, "shuffle_train": False})


def _training_step(model: Any, batch: Any, batch_idx: int) -> Any:
    """Add the alignment loss to neuralforecast's, unless a subclass has done so."""
    loss = type(model).training_step(model, batch, batch_idx)
    return loss if model.cgtfra._maps[0].is_counted else loss + model.cgtfra.loss()
