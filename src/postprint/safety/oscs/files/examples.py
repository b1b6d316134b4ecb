"""Real scores of two detectors, which the demo and the claims draw on. See data/README.md."""

import collections
import csv
import functools
import gzip
import json
from pathlib import Path

import numpy as np

from postprint.core.arrays import Floats
from postprint.core.files import write_output
from postprint.core.tables import write_table

INTRO = (
    "Real scores of a character model on BANKING77 queries (Casanueva et al., PolyAI, CC BY 4.0).\n"
    "The attacks are synthetic: 40% of the queries had a harmless, off-topic sentence appended."
)


@functools.cache
def shipped_scores() -> dict[tuple[str, str], Floats]:
    """Return the scores of each detector for each kind of query."""
    scores = collections.defaultdict(list)
    with gzip.open(Path(__file__).parents[1] / "data" / "scores.csv.gz", "rt") as file:
        for row in csv.DictReader(file):
            scores[row["detector"], row["kind"]].append(float(row["score"]))
    return {key: np.array(values) for key, values in scores.items()}


def write_example(folder: Path, seed: int) -> tuple[Path, Path, Path]:
    """Write benign scores, labeled traffic, and fresh benign scores. No query is used twice."""
    generator, scores = np.random.default_rng(seed), shipped_scores()
    first, fresh, benign = np.split(generator.permutation(scores["char4", "benign"]), [2500, 5000])
    attacks = generator.permutation(scores["char4", "sentence"])[:2000]
    items = [(score, label) for label, part in enumerate((benign, attacks)) for score in part]
    lines = [
        json.dumps({"id": f"query-{number}", "score": items[row][0], "label": items[row][1]})
        for number, row in enumerate(generator.permutation(len(items)), start=1)
    ]
    paths = folder / "benign.csv", folder / "traffic.jsonl", folder / "fresh-benign.csv"
    write_table(paths[0], {"score": first})
    write_output(paths[1], "\n".join(lines) + "\n")
    write_table(paths[2], {"score": fresh})
    return paths
