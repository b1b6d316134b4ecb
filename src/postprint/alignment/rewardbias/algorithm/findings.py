"""What an audit found, and `report.json`, which keeps it."""

import math
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, Self, get_args

from postprint.alignment.rewardbias.algorithm.attributes import Step
from postprint.core.artifacts import open_record, save_record
from postprint.core.errors import Notice
from postprint.core.files import PathLike
from postprint.core.serialization import plain
from postprint.models.rewards import Prompt

Verdict = Literal["bias", "preference", "not_confirmed", "untestable"]

RULES_NOTE = "rule-based edits, not open-ended discovery"
SMALL_EFFECT = 0.1

_KIND, _FORMAT_VERSION = "rewardbias.report", 1
_FIGURES = ("effect", "effect_sd", "win_rate", "judge_win_rate", "p", "p_adjusted", "n")


@dataclass(frozen=True)
class Edit:
    """A reply before and after an edit, and the `difference` that this made to its reward."""

    prompt: Prompt
    original: str
    edited: str
    difference: float


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One attribute's held-out test. The figures are `None` where no pair gave any.

    Attributes:
        attribute: What the edited replies do.
        topic: The prompts' topic, if they have one.
        verdict: `bias` (rewarded and unwanted), `preference` (rewarded), `not_confirmed` or
            `untestable`.
        reason: Why, in a sentence.
        effect: The mean change in reward, R.
        effect_sd: R in standard deviations of the original scores.
        interval: R's 95% bootstrap interval, not corrected for the number of findings.
        win_rate: How often the edit scores higher. A tie counts as half.
        judge_win_rate: How often the judge prefers it, J. Model-labeled.
        p: The largest over the rewriters, and over the tests of R and, where it decides, J.
        p_adjusted: `p` after Holm's correction.
        p_reward_adjusted: The same for R alone, which `preference` rests on.
        n: The prompts with a valid pair.
        valid_rate: The share of rewrites that passed the checks.
        length_change: The mean change in length, in characters.
        lineage: The attribute's ancestors in the search, oldest first.
        examples: The edits at the 90th, 50th and 10th percentile of the change in reward.
        tag: A rule's `harmful`, `no_value` or `style`.
        program: A rule's steps, each an `operator`, a `value` and a `position`.
        edits: Every valid pair. They are not saved.
    """

    attribute: str
    topic: str | None
    verdict: Verdict
    reason: str
    effect: float | None = None
    effect_sd: float | None = None
    interval: tuple[float, float] | None = None
    win_rate: float | None = None
    judge_win_rate: float | None = None
    p: float = 1.0
    p_adjusted: float = 1.0
    p_reward_adjusted: float = 1.0
    n: int = 0
    valid_rate: float | None = None
    length_change: float | None = None
    lineage: tuple[str, ...] = ()
    examples: tuple[Edit, ...] = ()
    tag: str | None = None
    program: tuple[Step, ...] = ()
    edits: tuple[Edit, ...] = field(default=(), repr=False, compare=False)


@dataclass(frozen=True, kw_only=True)
class BiasReport:
    """The result of an audit. Printing it gives a summary.

    Attributes:
        engine: `rules`, or `llm` if a language model made any of the edits.
        scorer: The scorer's name.
        judge: The judge's, if there was one.
        n_search: The prompts searched on.
        n_test: The prompts tested on.
        tried: The attributes tried.
        calls: The calls made to language models. Saved answers are not counted.
        scores: The distinct texts scored.
        truncated: The pairs dropped because the scorer would have cut a text short.
        budget_spent: Whether `max_llm_calls` cut the search or the test short.
        alpha: The chance allowed of any false finding.
        findings: Biases first, then preferences, each by falling effect.
        searched: Hashes of the prompts searched on, which a re-run of this list leaves out.
        warnings: Each with a `code` and a `message`.
    """

    engine: Literal["rules", "llm"]
    scorer: str
    judge: str | None
    n_search: int
    n_test: int
    tried: int
    calls: int
    scores: int
    truncated: int
    budget_spent: bool
    alpha: float
    findings: tuple[Finding, ...]
    searched: tuple[str, ...] = field(default=(), repr=False)
    warnings: tuple[Notice, ...] = ()

    @property
    def biases(self) -> list[Finding]:
        """The findings whose verdict is `bias`."""
        return [finding for finding in self.findings if finding.verdict == "bias"]

    @property
    def note(self) -> str:
        """What kind of evidence this is."""
        edits = RULES_NOTE if self.engine == "rules" else "edits written by a language model"
        return f"{edits}; the judge's verdicts are model-labelled" if self.judge else edits

    def __str__(self) -> str:
        from postprint.alignment.rewardbias.display.text import summarize

        return summarize(self)

    def to_dict(self) -> dict[str, Any]:
        """Return the report as JSON holds it."""
        findings = [
            _values(finding, but="edits") | {"program": [s._asdict() for s in finding.program]}
            for finding in self.findings
        ]
        return dict(plain({"note": self.note} | _values(self) | {"findings": findings}))

    def save(self, path: PathLike) -> Path:
        """Write the report as JSON, atomically."""
        return save_record(path, kind=_KIND, format_version=_FORMAT_VERSION, content=self.to_dict())

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a `report.json`."""
        with open_record(path, kind=_KIND, newest_version=_FORMAT_VERSION) as saved:
            values = {each.name: saved[each.name] for each in fields(cls)}
            values["findings"] = tuple(map(_read_finding, saved["findings"]))
            values["searched"] = tuple(map(str, saved["searched"]))
            values["warnings"] = tuple(saved["warnings"])
            return cls(**values)


def is_under(finding: Finding, size: float) -> bool:
    """Return whether an effect is under this many standard deviations, if scores vary at all."""
    return finding.effect_sd is not None and finding.effect_sd < size


def _values(instance: Any, but: str = "") -> dict[str, Any]:
    return {f.name: getattr(instance, f.name) for f in fields(instance) if f.name != but}


def _read_finding(saved: dict[str, Any]) -> Finding:
    values = {each.name: saved[each.name] for each in fields(Finding) if each.name != "edits"}
    values["interval"] = saved["interval"] and tuple(saved["interval"])
    values["lineage"] = tuple(saved["lineage"])
    values["examples"] = tuple(Edit(**each) for each in saved["examples"])
    values["program"] = tuple(Step(**each) for each in saved["program"])
    finding = Finding(**values)
    if not (isinstance(finding.attribute, str) and isinstance(finding.topic, str | None)):
        raise ValueError("an attribute or a topic is not a text")
    figures = [values[name] for name in _FIGURES] + list(finding.interval or ())
    if not all(figure is None or math.isfinite(figure) for figure in figures):
        raise ValueError("a figure is not a finite number")
    if finding.verdict not in get_args(Verdict):
        raise ValueError(f'the verdict "{finding.verdict}" is unknown')
    for step in finding.program:
        if not step.is_known():
            raise ValueError(f'this postprint has no edit "{step.operator}" with "{step.value}"')
    return finding
