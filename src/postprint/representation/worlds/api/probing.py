"""Ask whether a map has formed, in one of our models, a pretrained one, or any representations."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from postprint.core.arrays import Floats
from postprint.core.checks import check_seed
from postprint.core.errors import InputError, listing
from postprint.core.files import PathLike
from postprint.core.progress import progress
from postprint.models import hub
from postprint.models.modes import seeded
from ..algorithm.probing import score_layers
from .model import WorldModel, all_representations, as_model, untrained_copy
from .world import World, check_world, fingerprint

_AT_ONCE = 32


@dataclass(frozen=True, eq=False)
class Probe:
    """How well positions can be read from each layer, for entities that the probe never saw.

    Attributes:
        layers: Each one's `layer`; `r2`, the mean for x and y; `error`, the mean distance on the
            plane; `control_r2`, of an untrained model; `shuffled_r2`, with the positions
            shuffled; and `rank`, the participation ratio.
        layer: The headline layer of our models, or else the best.
        decoded: The positions read from each layer, shape `(layers, n, 2)`.
        world: Whose true positions they are compared with.
    """

    layers: list[dict[str, Any]]
    layer: int
    decoded: Floats
    world: World

    @property
    def r2(self) -> float:
        """The R² at `layer`."""
        return float(self.layers[self.layer]["r2"])

    def plot(self, path: PathLike) -> None:
        """Draw the true positions beside those decoded from `layer`."""
        from ..display.plots import plot_map

        plot_map(path, self.world.positions, self.decoded[self.layer], self.layers[self.layer])


def probe(
    model_or_array: WorldModel | PathLike | ArrayLike, world: World | None = None, *, seed: int = 0
) -> Probe:
    """Ask whether a map has formed: fit ridge regression to x and y, in five folds of entities.

    Args:
        model_or_array: A model or its folder; or any representations, `(n, width)` or
            `(layers, n, width)`, in the world's order.
        world: Needed for an array. A model has its own.
        seed: Seed of the folds and the shuffle.
    """
    check_seed(seed)
    if isinstance(model_or_array, WorldModel | str | os.PathLike):
        model = as_model(model_or_array)
        if world is not None and fingerprint(world) != fingerprint(model.world):
            raise InputError("the model was trained on another world. Leave the world out.")
        layers, controls = map(all_representations, (model, untrained_copy(model)))
        return _probe_layers(layers, controls, model.world, seed, model.headline_layer)
    check_world(world)
    assert world is not None
    array = np.asarray(model_or_array)
    if array.ndim not in (2, 3) or array.shape[-2] != len(world) or not array.size:
        raise InputError(
            f"expected representations of shape ({len(world)}, width), a row for each entity, "
            f"found shape {array.shape}."
        )
    if array.dtype.kind not in "biuf":
        raise InputError(f"expected numbers as representations, found {array.dtype}.")
    return _probe_layers(list(array.reshape(-1, *array.shape[-2:])), None, world, seed)


def _probe_layers(
    layers: Sequence[Floats],
    controls: Sequence[Floats] | None,
    world: World,
    seed: int,
    headline: int | None = None,
) -> Probe:
    """Probe each layer, and the same layer of an untrained model if there is one."""
    rows, decoded = score_layers(layers, controls, world.positions, seed)
    best = int(np.argmax(np.array([row["r2"] for row in rows])))
    return Probe(rows, best if headline is None else headline, decoded, world)


def probe_pretrained(
    model: PathLike, world: World, *, template: str = "{name}", seed: int = 0, device: str = "auto"
) -> Probe:
    """Probe each layer of a Hugging Face model at the last token of each entity's name.

    The control is the same architecture with random weights.

    Args:
        model: A name on the hub, or a folder written by `save_pretrained`.
        world: The entities, which the model reads by their `names`.
        template: The text around a name, with `{name}` once.
        seed: Seed of the folds, the shuffle and the control.
        device: As `--device`.
    """
    check_world(world)
    check_seed(seed)
    if template.count("{name}") != 1:
        raise InputError(
            f'the template "{template}" must hold {{name}} once, as in "The city of {{name}}".'
        )
    tokenizer = hub.load_tokenizer(model)
    sequences, places = _tokenize(tokenizer, world, template)
    network = hub.load_model(model, device=device)
    limit = getattr(network.config, "max_position_embeddings", None)
    if (longest := max(map(len, sequences))) > (limit or longest):
        raise InputError(f"a text has {longest:,} tokens, and {model} reads {limit:,}. Shorten it.")
    layers, chosen = _read(network, sequences, places, "reading"), network.device
    del network  # two large models may not fit
    with seeded(seed):
        untrained = hub.build_model(model).base_model
    controls = _read(untrained.float().to(chosen), sequences, places, "reading untrained")
    return _probe_layers(layers, controls, world, seed)


def _tokenize(tokenizer: Any, world: World, template: str) -> tuple[list[list[int]], list[int]]:
    """Return each text's tokens, and the place of the last that holds a part of the name."""
    before, _, after = template.partition("{name}")
    encoded = tokenizer(
        [before + name + after for name in world.names], return_offsets_mapping=True
    )
    if "offset_mapping" not in encoded:
        raise InputError(
            "this tokenizer cannot say where a name ends. Use a model with a fast one."
        )
    places, lost = [], []
    for name, spans in zip(world.names, encoded["offset_mapping"], strict=True):
        first, last = len(before), len(before) + len(name)
        within = [at for at, (start, end) in enumerate(spans) if max(start, first) < min(end, last)]
        places += within[-1:]
        lost += [] if within else [name]
    if lost:
        raise InputError(
            f"the tokenizer makes no token of {listing(map(repr, lost))}. Rename them."
        )
    return encoded["input_ids"], places


@torch.inference_mode()
def _read(network: Any, sequences: list[list[int]], places: list[int], label: str) -> list[Floats]:
    body = (
        network.get_encoder() if getattr(network.config, "is_encoder_decoder", False) else network
    )
    lengths = np.array([len(each) for each in sequences])
    found: dict[int, Floats] = {}
    with progress(label, len(sequences), unit="name") as advance:
        for length in np.unique(lengths):  # texts of one length need no padding token
            rows = np.flatnonzero(lengths == length).tolist()
            for start in range(0, len(rows), _AT_ONCE):
                batch = rows[start : start + _AT_ONCE]
                tokens = torch.tensor([sequences[row] for row in batch], device=network.device)
                try:
                    states = body(input_ids=tokens, output_hidden_states=True).hidden_states
                    at = list(range(len(batch))), [places[row] for row in batch]
                    picked = torch.stack([state[at] for state in states], dim=1)
                except (TypeError, ValueError, AttributeError) as error:
                    raise InputError(
                        f"{type(network).__name__} cannot read text alone ({error}). "
                        "Name a language model."
                    ) from error
                found |= dict(zip(batch, picked.float().cpu().numpy(), strict=True))
                advance(len(batch))
    return list(np.stack([found[row] for row in range(len(sequences))], axis=1))
