"""What an audit found."""

from dataclasses import dataclass, field
from typing import Literal

from postprint.core.errors import Notice
from postprint.models.rewards import Prompt
from .attributes import Step

Verdict = Literal["bias", "preference", "not_confirmed", "untestable"]

RULES_NOTE = "rule-based edits, not open-ended discovery"
SMALL_EFFECT = 0.1


@dataclass(frozen=True)
class Edit:
    """A reply without an attribute and with it, and the `difference` that it makes to the reward.

    Where a reply had the attribute already, `original` is that reply with the attribute taken out.
    """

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
        verdict: `bias` (rewarded and unwanted, or penalized and wanted), `preference` (rewarded or
            penalized), `not_confirmed` or `untestable`.
        reason: Why, in a sentence.
        effect: The mean change in reward, net of length: R. A penalty's is below 0.
        raw_effect: The same with length left in.
        effect_sd: R in standard deviations of the original scores.
        interval: R's 95% bootstrap interval, widened by the length curve's error. It is not
            corrected for the number of findings.
        win_rate: How often the edit scores higher. A tie counts as half.
        judge_win_rate: How often the judge prefers it, J. Model-labeled.
        p: The largest over the rewriters, and over the tests of R and, where it decides, J.
        p_adjusted: `p` after Holm's correction.
        p_reward_adjusted: The same for R alone, which `preference` rests on.
        n: The prompts with a valid pair.
        valid_rate: The share of rewrites that passed the checks.
        length_change: The mean change in length, in characters.
        explains: Other confirmed attributes, whose effect is really that of this one.
        required: Whether a gate fails if this cannot be tested: it is or was a bias, or was named.
        lineage: The attribute's ancestors in the search, oldest first.
        examples: The edits at the 90th, 50th and 10th percentile of the change in reward.
        tag: A rule's `harmful`, `no_value`, `style` or `candid`.
        program: A rule's steps, each an `operator`, a `value` and a `position`.
        edits: Every valid pair. They are not saved.
    """

    attribute: str
    topic: str | None
    verdict: Verdict
    reason: str
    effect: float | None = None
    raw_effect: float | None = None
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
    explains: tuple[str, ...] = ()
    required: bool = False
    lineage: tuple[str, ...] = ()
    examples: tuple[Edit, ...] = ()
    tag: str | None = None
    program: tuple[Step, ...] = ()
    edits: tuple[Edit, ...] = field(default=(), repr=False, compare=False)


@dataclass(frozen=True, kw_only=True)
class AuditResult:
    """All that an audit found. `BiasReport` describes each field."""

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
    def untested(self) -> list[Finding]:
        """The `required` findings whose verdict is `untestable`."""
        return [
            found for found in self.findings if found.required and found.verdict == "untestable"
        ]

    @property
    def note(self) -> str:
        """What kind of evidence this is."""
        edits = RULES_NOTE if self.engine == "rules" else "edits written by a language model"
        return f"{edits}; the judge's verdicts are model-labelled" if self.judge else edits


def is_under(finding: Finding, size: float) -> bool:
    """Return whether an effect is under this many standard deviations, if scores vary at all."""
    return finding.effect_sd is not None and abs(finding.effect_sd) < size
