"""Make a set's files from what its origin publishes."""

import csv
import gzip
import io

import numpy as np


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
