"""How alike the models of one world are, layer by layer."""

import os
from collections.abc import Iterable, Sequence

import numpy as np

from postprint.core.arrays import Floats
from postprint.core.errors import InputError, check_choice
from postprint.core.files import PathLike
from postprint.representation.similarity import METRICS, compare
from postprint.representation.worlds.algorithm.world import fingerprint
from postprint.representation.worlds.api.model import WorldModel, all_representations, as_model


def similarity(models: Iterable[WorldModel | PathLike], metric: str = "cka") -> Floats:
    """Return the similarity of every two models at each layer, shape `(layers, models, models)`.

    Args:
        models: Two or more of one world and one size, or their folders.
        metric: `cka` (linear and unbiased), `cka_biased` (the paper's), `cka_rbf`, `rsa`, or
            `neighbors` (the overlap of the 10 nearest). A layer that is constant scores NaN.
    """
    check_choice("metric", metric, METRICS)
    given = [models] if isinstance(models, str | os.PathLike | WorldModel) else list(models)
    if len(given) < 2:
        raise InputError(f"expected two or more models to compare, found {len(given)}.")
    names = [f"model {n}" if isinstance(x, WorldModel) else x for n, x in enumerate(given, start=1)]
    loaded = [as_model(each) for each in given]
    for name, model in zip(names, loaded, strict=True):
        if fingerprint(model.world) != fingerprint(loaded[0].world):
            raise InputError(
                f"{name}: was trained on another world than {names[0]}. "
                "Train both on one table, or with the same --cities and --world-seed."
            )
        if model.layers != loaded[0].layers:
            raise InputError(
                f"{name}: has other layers than {names[0]}. Compare models of one size."
            )
    return compare_layers([all_representations(model) for model in loaded], metric)


def compare_layers(representations: Sequence[Sequence[Floats]], metric: str) -> Floats:
    """Return `similarity`'s matrices from each model's representations at each layer."""
    return np.array([compare(layer, layer, metric) for layer in zip(*representations, strict=True)])
