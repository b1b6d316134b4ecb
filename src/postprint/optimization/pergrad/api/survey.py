"""A model's gradient noise over several batches: the work of `stats`."""

import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from postprint.core.archives import write_arrays
from postprint.core.checks import MAX_ITEMS, check_count
from postprint.core.errors import warn
from postprint.core.files import check_output, check_plot
from postprint.core.progress import progress
from ..options import Level, SourceOptions
from .sources import input_file, open_source

_LARGEST_NORMS = 5


def survey(
    given: SourceOptions, *, batches: int, level: Level, out: Path | None, plot: Path | None = None
) -> dict[str, Any]:
    """Return the noise scale, each parameter's signal and noise, and the largest gradients.

    Variances are always between examples. The token level adds its own mean square beside them.
    """
    check_count("batches", batches, most=MAX_ITEMS)
    if out:
        check_output(out, inputs=[input_file(given)], suffixes=[".npz"])
    check_plot(plot, inputs=[input_file(given), out])
    with open_source(given) as source:
        workload, stream = source.load(given.seed)
        chosen = list(itertools.islice(stream, batches))
        if len(chosen) < batches:
            warn("few_batches", f"the data ended after {len(chosen)} of {batches} batches.")
        found = workload.measure(_counted(chosen, "examples"), "example")
        scale = float(found.noise_scale())
        trees = {"mean": found.mean, "variance": found.variance()}
        if level == "token":
            by_token = workload.measure(_counted(chosen, "tokens"), level)
            trees["token_square"] = by_token.stats["square"]
        leaves = workload.explain(chosen[0], level)
    arrays = {
        f"{kind}/{name}": workload.to_numpy(array)
        for kind, tree in trees.items()
        for name, array in tree.items()
    }
    norms = workload.to_numpy(found.norms)
    if out:
        header = {"kind": "pergrad.stats", "format_version": 1, "examples": found.count}
        write_arrays(out, {**header, "norms": norms, **arrays})
    parameters = [
        {"name": leaf.name, "rule": leaf.rule, "level": leaf.level}
        | _totals(arrays, leaf.name, found.count)
        for leaf in leaves
    ]
    largest = np.argsort(-norms, kind="stable")[:_LARGEST_NORMS].tolist()
    summary = {
        "examples": found.count,
        "noise_scale": None if math.isnan(scale) else scale,
        "parameters": parameters,
        "largest_norms": [
            {"index": index, "norm": float(norms[index])}
            | ({"text": source.excerpt(index)} if source.excerpt else {})
            for index in largest
        ],
    }
    if plot:
        from ..display.plots import plot_survey

        plot_survey(summary, norms, plot)
    return summary


def _counted(batches: Sequence[Any], label: str) -> Iterator[Any]:
    with progress(label, len(batches), unit="batch") as advance:
        for batch in batches:
            yield batch
            advance(1)


def _totals(arrays: dict[str, Any], name: str, examples: int) -> dict[str, Any]:
    """Return a parameter's figures, each summed over its elements."""
    variance = float(arrays[f"variance/{name}"].sum(dtype=float))
    mean_squared = float(np.square(arrays[f"mean/{name}"]).sum(dtype=float)) - variance / examples
    totals = {"mean_squared": mean_squared, "variance": variance}
    totals["snr"] = mean_squared / variance if variance else math.nan
    if (tokens := arrays.get(f"token_square/{name}")) is not None:
        totals["token_square"] = float(tokens.sum(dtype=float))
    return totals
