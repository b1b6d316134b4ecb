"""`BiasReport`: what an audit found, to print, save and load."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from postprint.core.checks import check_number
from postprint.core.files import PathLike
from .. import display
from ..algorithm.findings import AuditResult, Finding, is_under
from ..files import report_file


@dataclass(frozen=True)
class BiasReport(AuditResult):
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
        findings: Biases first, then preferences, each by falling size of effect.
        searched: Hashes of the prompts searched on, which a re-run of this list leaves out.
        warnings: Each with a `code` and a `message`.
    """

    def __str__(self) -> str:
        return display.summarize(self)

    def failures(self, min_effect: float = 0.0) -> list[Finding]:
        """Return what fails a gate: the biases, and the `required` findings that went untested.

        Args:
            min_effect: Biases of fewer standard deviations than this pass.
        """
        check_number("min_effect", min_effect)
        return [bias for bias in self.biases if not is_under(bias, min_effect)] + self.untested

    def to_dict(self) -> dict[str, Any]:
        """Return the report as JSON holds it."""
        return report_file.as_record(self)

    def save(self, path: PathLike) -> Path:
        """Write the report as JSON, atomically."""
        return report_file.save_report(self, path)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a `report.json`."""
        return cls(**vars(report_file.load_report(path)))
