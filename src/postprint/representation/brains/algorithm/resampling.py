"""Bootstrap intervals and permutation tests for one model's scores."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from postprint.core.arrays import Floats, Integers
from postprint.core.progress import progress
from postprint.representation import similarity
from . import alignment, encoding, summary
from .alignment import Activations, find_rows, rows_for
from .recordings import Recording, Values

# A permutation test is valid on any share of the stimuli, and its cost grows as their square.
MOST_TO_PERMUTE = 500

_VOXELS_AT_ONCE = 1024


def draw_counts(size: int, resamples: int, rng: np.random.Generator) -> Values:
    """Return how often each item is drawn in each resample. The first row draws each once."""
    counts = rng.multinomial(size, np.full(size, 1 / size), size=resamples)
    return np.vstack([np.ones(size), counts]).astype(np.float32)


def bootstrap_shifts(
    features: Activations,
    recordings: Sequence[Recording],
    table: pd.DataFrame,
    sigma: float | None,
    resamples: int,
    seed: int,
) -> dict[str, Floats]:
    """Return how far each resample moves each region's score. The chosen layers stay."""
    metric, columns = table["metric"].iloc[0], {name: table[name].to_numpy() for name in table}
    by_name = {(each.subject, each.region): each for each in recordings}
    regions: dict[str, list[tuple[Recording, str]]] = {}
    for members in summary.find_groups(table, ["region"]):
        firsts, _, choices, _ = summary.choose_layers(columns, members)
        region, subjects = columns["region"][members[0]], pd.unique(columns["subject"][members])
        owners = np.resize(subjects, len(choices))  # one subject has a choice for each half
        layers = columns["layer"][firsts[choices]]
        regions[region] = [(by_name[x, region], y) for x, y in zip(owners, layers, strict=True)]

    rng = np.random.default_rng([seed, 2])
    stimuli = sorted({name for recording in recordings for name in recording.stimulus_ids})
    counts = draw_counts(len(stimuli), resamples, rng)
    pairs = list(dict.fromkeys(pair for each in regions.values() for pair in each))
    scores = _resample(features, stimuli, pairs, counts, metric, sigma, seed)
    shifts = {}
    for region, chosen in regions.items():
        values = np.column_stack([scores[pair] for pair in chosen])
        weights = np.isfinite(values).astype(np.float64)
        if len({each.subject for each, _ in chosen}) > 1:
            weights *= draw_counts(len(chosen), resamples, rng)
        with np.errstate(invalid="ignore"):
            means = (weights * np.nan_to_num(values)).sum(axis=1) / weights.sum(axis=1)
        shifts[region] = means[1:] - means[0]
    return shifts


def _resample(
    features: Activations,
    stimuli: Sequence[str],
    pairs: Sequence[tuple[Recording, str]],
    counts: Values,
    metric: str,
    sigma: float | None,
    seed: int,
) -> dict[tuple[Recording, str], Floats]:
    """Return each pair's score in each resample, preparing a layer once for a set of stimuli."""
    groups: dict[tuple[tuple[str, ...], str], list[Recording]] = {}
    for recording, layer in pairs:
        groups.setdefault((recording.stimulus_ids, layer), []).append(recording)
    scores = {}
    with progress(f"resampling {metric}", len(pairs), unit="region") as advance:
        for (ids, layer), recordings in groups.items():
            values = rows_for(features, ids)[list(features.layers).index(layer)]
            drawn = counts[:, find_rows(stimuli, ids, "the brain data")]
            is_ridge = metric == "encoding"
            model = (
                encoding.Encoder(values, seed)
                if is_ridge
                else alignment.sign(values, metric, sigma)
            )
            for each in recordings:
                if isinstance(model, encoding.Encoder):
                    assert each.responses is not None
                    found = resample_encoding(model, each.responses, drawn)
                else:
                    signed = alignment.sign(each, metric, sigma)
                    found = resample_geometry(model, signed, drawn, center=metric == "rsa")
                scores[each, layer] = found
                advance(1)
    return scores


def resample_geometry(layer: Floats, region: Floats, counts: Values, *, center: bool) -> Floats:
    """Return the score of two signatures under each row of `counts`.

    A pair counts as often as its two stimuli are drawn together, and a stimulus is never paired
    with a copy of itself. The signatures keep the ranks and the centering of the whole set.
    """
    size = counts.shape[1]
    left, right = (similarity.as_square(x, size).astype(np.float32) * size for x in (layer, region))

    def total(matrix: Values) -> Floats:
        pairs = np.einsum("bi,bi->b", counts @ matrix, counts, dtype=np.float64)
        return np.asarray(pairs - (counts**2 - counts) @ matrix.diagonal())

    product, squares = total(left * right), [total(left**2), total(right**2)]
    with np.errstate(invalid="ignore", divide="ignore"):
        if center:
            n_pairs = counts.sum(axis=1) ** 2 - (counts**2).sum(axis=1)
            sums = total(left), total(right)
            product = product - sums[0] * sums[1] / n_pairs
            squares = [square - x**2 / n_pairs for square, x in zip(squares, sums, strict=True)]
        return np.asarray(product / np.sqrt(squares[0] * squares[1]))


def resample_encoding(encoder: encoding.Encoder, responses: Values, counts: Values) -> Floats:
    """Return the mean held-out correlation under each row of `counts`. Nothing is fitted again."""
    weights = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    totals = np.zeros(len(counts))
    for start in range(0, responses.shape[1], _VOXELS_AT_ONCE):
        pair = encoder.pair(responses[:, start : start + _VOXELS_AT_ONCE])
        means = [weights @ each for each in pair]
        spreads = [weights @ each**2 - mean**2 for each, mean in zip(pair, means, strict=True)]
        covariance = weights @ (pair[0] * pair[1]) - means[0] * means[1]
        scale = np.sqrt(np.maximum(spreads[0] * spreads[1], 1e-30))
        totals += np.clip(covariance / scale, -1, 1).sum(axis=1)
    return totals / int(responses.shape[1])


def permutation_test(
    features: Activations,
    recordings: Sequence[Recording],
    metric: str,
    sigma: float | None,
    permutations: int,
    rng: np.random.Generator,
) -> dict[str, float]:
    """Return each region's p-value for: no layer is related to it.

    The statistic is the best layer's score over all subjects, so the search over layers is part
    of the test. Encoding is tested by the agreement of the ridge's hat matrix with the responses'
    Gram matrix: shuffling held-out predictions would ignore that the folds share their data.
    """
    sets = list(dict.fromkeys(each.stimulus_ids for each in recordings))
    regions = list(dict.fromkeys(each.region for each in recordings))
    rows, shuffles = _draw_shuffles(sets, permutations, rng)
    totals = np.zeros((len(features.layers), permutations + 1, len(regions)))
    seen = np.zeros((len(features.layers), len(regions)), dtype=bool)
    kernel = "cka" if metric == "encoding" else metric
    for ids, kept, orders in zip(sets, rows, shuffles, strict=True):
        size = len(kept)
        summed = np.zeros((len(regions), size * size), dtype=np.float32)
        for each in [each for each in recordings if each.stimulus_ids == ids]:
            square = similarity.as_square(alignment.sign(each.take(kept), kernel, sigma), size)
            summed[regions.index(each.region)] += np.nan_to_num(square).ravel()
        for index, layer in enumerate(rows_for(features, [ids[row] for row in kept])):
            if metric == "encoding" and np.isfinite(layer).all():
                layer = encoding.whiten(layer)
            square = similarity.as_square(alignment.sign(layer, kernel, sigma), size)
            if np.isfinite(square).all():
                totals[index] += _shuffled_products(square.astype(np.float32), summed, orders)
                seen[index] |= summed.any(axis=1)
    best = np.where(seen[:, None], totals, -np.inf).max(axis=0)
    shares = (best >= best[0] - 1e-6).mean(axis=0)
    return dict(zip(regions, np.where(seen.any(axis=0), shares, np.nan).tolist(), strict=True))


def _shuffled_products(square: Values, regions: Values, orders: Integers) -> NDArray[Any]:
    products = []
    for block in np.array_split(orders, -(-len(orders) // 50)):
        shuffled = np.stack([square.take(order, 0).take(order, 1).ravel() for order in block])
        products.append(shuffled @ regions.T)
    return np.concatenate(products)


def _draw_shuffles(
    sets: Sequence[tuple[str, ...]], permutations: int, rng: np.random.Generator
) -> tuple[list[Integers], list[Integers]]:
    """Return each set's rows to use, and their orders, of which the first changes nothing.

    Stimuli trade places only with others that the same subjects saw, and alike for all of them.
    """
    everything = np.array(sorted({name for ids in sets for name in ids}))
    saw = np.array([np.isin(everything, ids) for ids in sets])
    kept, sizes = np.zeros(len(everything), dtype=bool), np.zeros(len(sets), dtype=np.int64)
    for index in rng.permutation(len(everything)):
        if (sizes[saw[:, index]] < MOST_TO_PERMUTE).all():
            kept[index] = True
            sizes += saw[:, index]
    rows = [np.flatnonzero(kept[each]) for each in saw]
    saw = saw[:, kept]
    orders = np.tile(np.arange(saw.shape[1]), (permutations + 1, 1))
    for pattern in np.unique(saw, axis=1).T:
        alike = np.flatnonzero((pattern == saw.T).all(axis=1))
        orders[1:, alike] = rng.permuted(orders[1:, alike], axis=1)
    return rows, [(np.cumsum(each) - 1)[orders[:, each]] for each in saw]
