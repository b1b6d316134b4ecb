"""A codec's figures in words."""

from collections.abc import Mapping
from typing import Any

from postprint.core.text import format_cell, format_table

_LABELS = {
    "bitrate": "bit/s",
    "bits_per_pixel": "bits per pixel",
    "lsd_db": "LSD (dB)",
    "stoi": "STOI",
    "psnr_db": "PSNR (dB)",
    "codebook_vectors": "stored vectors",
}


def headline_figures(scores: Mapping[str, Any]) -> dict[str, Any]:
    """Return the rate and the errors, by their labels."""
    return {label: scores[key] for key, label in _LABELS.items() if scores.get(key) is not None}


def usage_table(scores: Mapping[str, Any]) -> tuple[list[str], list[list[object]]]:
    """Return the columns and the rows of each layer's use of its codes."""
    layers = enumerate(zip(scores["utilization"], scores["perplexity"], strict=True), start=1)
    rows: list[list[object]] = [
        [layer, round(share * 64), round(perplexity, 1)] for layer, (share, perplexity) in layers
    ]
    return ["layer", "codes used of 64", "perplexity"], rows


def describe_extent(scores: Mapping[str, Any]) -> str:
    """Say how much was scored."""
    files = "1 file" if scores["n_files"] == 1 else f"{scores['n_files']:,} files"
    return f"{files}, as {scores['tokens']:,} tokens in {scores['bytes']:,} bytes"


def describe_scores(scores: Mapping[str, Any]) -> str:
    """Return the figures of `train` or `evaluate`, with a row for the baseline if there is one."""
    compared = [scores, scores["baseline"]] if scores.get("baseline") else [scores]
    labels = list(headline_figures(scores))
    rows = [[row["quantizer"], *map(headline_figures(row).get, labels)] for row in compared]
    part = "a held-out tenth: " if scores.get("evaluated_on") == "held_out" else ""
    tables = format_table(["quantizer", *labels], rows), format_table(*usage_table(scores))
    return "\n\n".join([f"Scored on {part}{describe_extent(scores)}.", *tables])


def describe_file(facts: Mapping[str, Any]) -> str:
    """Return the result of `encode` or `decode`."""
    if facts["modality"] == "audio":
        original = f"{format_cell(facts['samples'] / facts['sample_rate'])} s"
        original += f" at {facts['sample_rate']:,} Hz"
    else:
        original = f"{facts['width']:,} x {facts['height']:,} pixels"
    ((unit, rate),) = headline_figures(facts).items()
    return f"{original} in {facts['bytes']:,} bytes: {format_cell(rate)} {unit}."
