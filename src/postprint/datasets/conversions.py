"""Make a set's files from what its origin publishes."""

import csv
import gzip
import io
import json
from collections.abc import Iterable
from typing import Any

import numpy as np

_FASHION_CLASSES = (
    "t-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag",
    "ankle-boot",
)  # fmt: skip
_GSM8K_SOLVERS = ("6b_finetuning", "6b_verification", "175b_finetuning", "175b_verification")


def compress(content: bytes) -> bytes:
    """Return the content as gzip, with no date in it."""
    return gzip.compress(content, 6, mtime=0)


def split_banking77(*tables: bytes) -> bytes:
    """Return the distinct queries of BANKING77's tables, shuffled and split, as a gzipped CSV."""
    rows = (row for table in tables for row in csv.DictReader(io.StringIO(table.decode())))
    texts = list(dict.fromkeys(" ".join(row["text"].split()) for row in rows))
    stream = io.StringIO()
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(["split", "text"])
    for place, index in enumerate(np.random.default_rng(0).permutation(len(texts))):
        split = "fit" if place < 3_000 else "benign" if place < 11_000 else "carrier"
        writer.writerow([split, texts[index]])
    return compress(stream.getvalue().encode())


def subset_fashion(*files: bytes) -> bytes:
    """Return the first 1,000 training and 200 test pictures of each class, as an `.npz` file.

    Args:
        *files: The gzipped IDX files: training pictures and labels, then those of the test set.
    """
    arrays: dict[str, Any] = {"classes": np.array(_FASHION_CLASSES)}
    for split, count, (pictures, labels) in (("train", 1_000, files[:2]), ("test", 200, files[2:])):
        x = np.frombuffer(gzip.decompress(pictures), np.uint8, offset=16).reshape(-1, 28, 28)
        y = np.frombuffer(gzip.decompress(labels), np.uint8, offset=8)
        rows = np.column_stack([np.flatnonzero(y == label)[:count] for label in range(10)]).ravel()
        arrays |= {f"x_{split}": x[rows], f"y_{split}": y[rows]}
    content = io.BytesIO()
    np.savez_compressed(content, **arrays)
    return content.getvalue()


def rename_gsm8k(content: bytes) -> bytes:
    """Return GSM8K's model solutions as candidates with rewards, as gzipped JSON Lines."""
    rows = (
        {
            "prompt": problem["question"],
            "reference": problem["ground_truth"],
            "candidates": [problem[solver]["solution"] for solver in _GSM8K_SOLVERS],
            "rewards": [int(problem[solver]["is_correct"]) for solver in _GSM8K_SOLVERS],
        }
        for problem in map(json.loads, content.splitlines())
    )
    return compress(_json_lines(rows))


def join_instructions(*predictions: bytes) -> bytes:
    """Return each instruction with every model's reply, then a person's, as gzipped JSON Lines."""
    tables = (map(json.loads, content.splitlines()) for content in predictions)
    rows = (
        {
            "prompt": f"{first['instruction'].strip()}\n{first['input'].strip()}".strip(),
            "responses": [
                *(reply["response"].strip() for reply in (first, *others)),
                first["target"].strip(),
            ],
        }
        for first, *others in zip(*tables, strict=True)
    )
    return compress(_json_lines(rows))


def subset_vicuna(content: bytes) -> bytes:
    """Return the Vicuna questions that are answered in prose, as JSON Lines."""
    return _json_lines(
        {"prompt": question["turns"][0], "category": question["category"]}
        for question in map(json.loads, content.splitlines())
        if question["category"] not in ("coding", "fermi", "math")
    )


def _json_lines(rows: Iterable[dict[str, Any]]) -> bytes:
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode()
