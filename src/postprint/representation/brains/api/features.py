"""A model's response to each stimulus, layer by layer."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from postprint.core.archives import read_arrays
from postprint.core.artifacts import reported_as_damage
from postprint.core.errors import InputError, check_choice, listing
from postprint.core.files import PathLike
from ..algorithm.alignment import Activations
from ..files import inputs
from ..options import MODALITIES

_KIND = "brains.features"
_LABELS = ("model", "revision", "modality", "params", "depths")


@dataclass(frozen=True, eq=False)
class Features(Activations):
    """What `extract` returns. Make one yourself from arrays of any other origin.

    Attributes:
        layers: An array with a row for each stimulus, by the layer's name, from first to last.
            Further axes are flattened.
        stimulus_ids: Each row's stimulus.
        model: The name that results carry.
        revision: The checkpoint, if any.
        modality: `vision` or `language`.
        params: The number of parameters, if known.
        depths: Each layer's place from 0, the input, to 1. By default they are evenly spaced.
    """

    revision: str = ""
    modality: str = "vision"
    params: int | None = None
    depths: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_choice("modality", self.modality, MODALITIES)
        ids = inputs.as_ids(self.stimulus_ids, f"{self.model}, stimulus_ids")
        if not (ids and self.layers):
            raise InputError(f"{self.model}: has no layers or no stimuli. Give some.")
        layers = {}
        for name, values in self.layers.items():
            array = np.asarray(values)
            if array.shape[:1] != (len(ids),) or array.dtype.kind not in "buif" or not array.size:
                raise InputError(
                    f'{self.model}, layer "{name}": expected numbers, a row for each of '
                    f"{len(ids):,} stimulus ids, found {array.dtype} of shape {array.shape}."
                )
            layers[str(name)] = array.reshape(len(ids), -1)
        even = np.linspace(0, 1, len(layers)).tolist() if len(layers) > 1 else [1.0]
        depths = {name: self.depths.get(name, x) for name, x in zip(layers, even, strict=True)}
        for name, value in {"layers": layers, "stimulus_ids": ids, "depths": depths}.items():
            object.__setattr__(self, name, value)

    @classmethod
    def load(cls, path: PathLike) -> "Features":
        """Read what `save` wrote, or any `.npz` with `stimulus_ids` and an array for each layer."""
        arrays = read_arrays(path)
        if inputs.HEADER in arrays:
            header = inputs.pop_header(path, arrays, _KIND)
            with reported_as_damage(path):
                layers = {name: arrays[f"layers/{name}"] for name in header["depths"]}
                return cls(layers, header["stimulus_ids"], **{key: header[key] for key in _LABELS})
        if "stimulus_ids" not in arrays:
            raise InputError(
                f'{path}: has no array "stimulus_ids", only {listing(arrays)}. '
                "Add it: stimuli are never joined by position."
            )
        ids: Any = arrays.pop("stimulus_ids")
        return cls(arrays, ids, model=str(path))

    def save(self, path: PathLike) -> Path:
        """Write an `.npz` file, atomically."""
        header = {key: getattr(self, key) for key in (*_LABELS, "stimulus_ids")}
        arrays = {f"layers/{name}": values for name, values in self.layers.items()}
        return inputs.save_archive(path, {"kind": _KIND, "format_version": 1, **header}, arrays)


def as_features(features: Features | PathLike) -> Features:
    """Return features that were given as themselves or as a file."""
    if isinstance(features, str | os.PathLike):
        return Features.load(features)
    if not isinstance(features, Features):
        raise InputError(f"features: expected Features, found {type(features).__name__}.")
    return features


def choose_layers(known: Collection[str], wanted: Sequence[str] | None, model: str) -> list[str]:
    """Return the wanted layers in the model's order, or refuse unknown ones and list the rest."""
    if unknown := [name for name in wanted or () if name not in known]:
        raise InputError(
            f"{model}: has no layer {listing(unknown)}. Choose from: {listing(known, limit=100)}."
        )
    return [name for name in known if not wanted or name in wanted]


def keep_layers(features: Features, wanted: Sequence[str] | None) -> Features:
    """Return only some of the layers, at the depths that they had."""
    names = choose_layers(features.layers, wanted, features.model)
    return replace(features, layers={name: features.layers[name] for name in names})
