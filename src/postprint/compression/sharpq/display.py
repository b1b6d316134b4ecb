"""A report as people read it: a few lines, a table of the blocks, and a plot of them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from postprint.core.errors import listing
from postprint.core.text import format_number, format_table
from .algorithm.report import Report

_PLACES = {"evaluation": "evaluation", "held_out": "held-out", "calibration": "calibration"}
_VERDICTS = {
    "good": "good. It behaves nearly as the original does.",
    "unsure": "unsure. These samples show little loss, but it takes 10 or more that the model "
    "did not learn from.",
    "fair": "fair. The loss can be noticed, so test it on your task, or use more bits.",
    "poor": "poor. Do not serve it: use more bits.",
}


def describe_report(report: Report) -> str:
    """Return the widths, the sizes and the scores."""
    layers, floats = report["layers"], [each["name"] for each in report["left_in_float"]]
    ratio = report["ratio"]
    change = f"{ratio:.1f} times smaller" if ratio >= 1 else f"{1 / ratio:.1f} times larger"
    lines = [
        f"{_width(report)} by {report['method']}: {len(layers):,} layers, from "
        f"{report['calibration_samples']:,} samples.",
        f"Size: {describe_size(report['bytes_original'])} to "
        f"{describe_size(report['bytes_packed'])}, {change}.",
        describe_scores(report, f"{_PLACES[report['evaluated_on']]} samples"),
    ]
    if report["act_bits"] and (unreached := [x["name"] for x in layers if not x["act_bits"]]):
        lines.append(f"Only the weights are quantized in: {listing(unreached, limit=3)}.")
    if floats:
        lines.append(f"Left in float: {listing(floats, limit=3)}.")
    return "\n".join(lines)


def describe_scores(scores: Mapping[str, Any], samples: str = "samples") -> str:
    """Return the figures of `evaluate` that are there, and the verdict."""
    verdict = f"\nVerdict: {_VERDICTS[scores['verdict']]}" if scores["verdict"] else ""
    return _figures(scores, samples) + verdict


def describe_export(found: Mapping[str, Any], samples: str) -> str:
    """Return an export's size, what runs in integers, its latency and its distance from torch."""
    latency, other = found["latency_ms"], found["latency_float_ms"]
    timing = f"One sample takes {format_number(latency, digits=3)} ms on this machine"
    if other is not None:
        pace = other / latency
        change = f"{pace:.1f} times faster" if pace >= 1 else f"{1 / pace:.1f} times slower"
        timing += f", and {format_number(other, digits=3)} ms in float: {change}"
    counts = [
        f"{found[f'integer_{key}']:,} of {found[key]:,} {words}"
        for key, words in (("convolutions", "convolutions"), ("linear_layers", "linear layers"))
        if found[key]
    ]
    shapes = [f"{name} ({', '.join(map(str, axes))})" for name, axes in found["shapes"].items()]
    lines = [
        f"The file has {describe_size(found['bytes'])}, and takes {', '.join(shapes)}.",
        f"ONNX Runtime runs {' and '.join(counts) or 'no layer'} in integers.",
        f"{timing}.",
        f"It was compared with the quantized model in torch. {_figures(found, samples)}",
    ]
    return "\n".join(lines)


def describe_blocks(report: Report) -> str:
    """Return a table of each block's error, and one of what is left in float."""
    blocks = [
        [x["name"], x["layers"], f"{x['error_before']:7.2%}", f"{x['error_after']:7.2%}"]
        for x in report["blocks"]
    ]
    tables = [format_table(["block", "layers", "nearest", "learned"], blocks)]
    if floats := [[x["name"], x["weights"], x["reason"]] for x in report["left_in_float"]]:
        tables.append(format_table(["left in float", "weights", "reason"], floats))
    return "\n\n".join(tables)


def describe_size(size: int) -> str:
    """Return a number of bytes in kB or MB.

    Examples:
        >>> describe_size(19_507), describe_size(102_400_000)
        ('19.5 kB', '102 MB')
    """
    scale, unit = (1e6, "MB") if size >= 1e6 else (1e3, "kB")
    return f"{format_number(size / scale, digits=3)} {unit}"


def plot_blocks(path: Path, report: Report) -> None:
    """Draw each block's error, before and after it was reconstructed."""
    from postprint.core import plots

    blocks = report["blocks"]
    names = [block["name"] for block in blocks]
    before = [100 * block["error_before"] for block in blocks]
    after = [100 * block["error_after"] for block in blocks]
    with plots.drawing(size=(6.4, 1.4 + 0.22 * len(blocks))) as (figure, (axes,)):
        axes.hlines(names, after, before, color=plots.GRAY, linewidth=1)
        axes.plot(before, names, "o", color=plots.ORANGE, label="rounded to nearest", clip_on=False)
        axes.plot(after, names, "o", color=plots.BLUE, label=report["method"], clip_on=False)
        axes.set(title=f"{_width(report)}, block by block", ylabel="block", xlim=(0, None))
        axes.set_xlabel("error of the output, with that of earlier blocks (%)")
        axes.invert_yaxis()
        figure.legend(loc="outside lower center", ncols=2)
    plots.save_plot(figure, path)


def _figures(scores: Mapping[str, Any], samples: str) -> str:
    agreement = "agreement {:.1%}"
    if interval := scores["agreement_interval"]:
        agreement += f" (95% interval {interval[0]:.0%} to {interval[1]:.0%})"
    formats = {
        "accuracy": "accuracy {:.1%}",
        "accuracy_float": "float accuracy {:.1%}",
        "agreement": agreement,
        "kl": "KL {:.3g}",
        "cosine": "cosine {:.4f}",
        "relative_error": "relative error {:.3g}",
        "spread_error": "error over the outputs' spread {:.3g}",
    }
    parts = [
        form.format(scores[key]) for key, form in formats.items() if scores.get(key) is not None
    ]
    return f"On {scores['samples']:,} {samples}: {', '.join(parts)}."


def _width(report: Report) -> str:
    activations = f"A{report['act_bits']}" if report["act_bits"] else ""
    groups = f" in groups of {report['group_size']}" if report["group_size"] else ""
    return f"W{report['weight_bits']}{activations}{groups}"
