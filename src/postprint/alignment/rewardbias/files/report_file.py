"""What an audit leaves behind: `report.json`, and the pairs to train on."""

import json
import math
from dataclasses import fields
from pathlib import Path
from typing import Any, get_args

from postprint.alignment.preferences import trl_record
from postprint.core.artifacts import open_record, save_record
from postprint.core.files import PathLike, write_output
from postprint.core.serialization import plain, rebuild
from ..algorithm.findings import AuditResult, Finding, Verdict
from ..algorithm.retraining import training_pairs

_KIND, _FORMAT_VERSION = "rewardbias.report", 2
_FIGURES = (
    "effect",
    "raw_effect",
    "effect_sd",
    "win_rate",
    "judge_win_rate",
    "p",
    "p_adjusted",
    "n",
)
_SAVED_OF_FINDING = [field.name for field in fields(Finding) if field.name != "edits"]


def as_record(report: AuditResult) -> dict[str, Any]:
    """Return a report as JSON holds it."""
    findings = [
        {name: getattr(finding, name) for name in _SAVED_OF_FINDING}
        | {"program": [step._asdict() for step in finding.program]}
        for finding in report.findings
    ]
    return dict(plain({"note": report.note} | vars(report) | {"findings": findings}))


def save_report(report: AuditResult, path: PathLike) -> Path:
    """Write a `report.json`."""
    return save_record(path, kind=_KIND, format_version=_FORMAT_VERSION, content=as_record(report))


def load_report(path: PathLike) -> AuditResult:
    """Read and check a `report.json`."""
    with open_record(path, kind=_KIND, newest_version=_FORMAT_VERSION) as saved:
        values = {field.name: saved[field.name] for field in fields(AuditResult)}
        findings = saved["findings"]
        if saved["format_version"] == 1:  # its effects had length left in
            findings = [
                x | {"raw_effect": x["effect"], "explains": [], "required": x["verdict"] == "bias"}
                for x in findings
            ]
        values["findings"] = tuple(map(_read_finding, findings))
        values["searched"] = tuple(map(str, saved["searched"]))
        values["warnings"] = tuple(saved["warnings"])
        return AuditResult(**values)


def write_pairs(report: AuditResult, path: Path, *, is_chat: bool) -> Path:
    """Write the pairs to retrain on, in TRL's format.

    TRL applies a chat template to turns only, so a scorer that `is_chat` gets turns.
    """
    pairs = training_pairs(report)
    as_turns = is_chat or any(not isinstance(pair.prompt, str) for pair in pairs)
    rows = (
        trl_record(prompt, chosen, rejected, as_turns=as_turns)
        | {"attribute": attribute, "tie": is_tie, "source": report.note}
        for attribute, prompt, chosen, rejected, is_tie in pairs
    )
    return write_output(path, "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))


def _read_finding(saved: dict[str, Any]) -> Finding:
    finding = rebuild(Finding, {name: saved[name] for name in _SAVED_OF_FINDING})
    if not (isinstance(finding.attribute, str) and isinstance(finding.topic, str | None)):
        raise ValueError("an attribute or a topic is not a text")
    figures = [saved[name] for name in _FIGURES] + list(finding.interval or ())
    if not all(figure is None or math.isfinite(figure) for figure in figures):
        raise ValueError("a figure is not a finite number")
    if finding.verdict not in get_args(Verdict):
        raise ValueError(f'the verdict "{finding.verdict}" is unknown')
    for step in finding.program:
        if not step.is_known():
            raise ValueError(f'this postprint has no edit "{step.operator}" with "{step.value}"')
    return finding
