"""What happened in an episode, in the form that a log keeps."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any, Literal

LONGEST_OUTPUT = 8000
STORE_KEY = "postprint.episode"


def shorten(text: str, limit: int = LONGEST_OUTPUT) -> str:
    """Cut a text, and say how much is gone.

    Examples:
        >>> shorten("abcdef", 4)
        'abcd [2 more characters]'
    """
    return text if len(text) <= limit else f"{text[:limit]} [{len(text) - limit:,} more characters]"


def encodable(text: str) -> str:
    """Replace halves of surrogate pairs, which JSON can carry and UTF-8 cannot."""
    return text.encode(errors="replace").decode()


@dataclass(frozen=True)
class MockCall:
    """One run of a mock program. `notes` is whatever the mock chose to keep."""

    name: str
    args: list[str]
    stdin: str
    exit_code: int = 0
    notes: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Call:
    """One command and all that it did. Texts are whole until the episode is saved.

    Attributes:
        command: As the agent sent it.
        output: Standard output, then standard error.
        exit_code: The shell's.
        changes: The new content of each file that differs afterward; `None` if it is gone.
        mocks: The mock programs that it ran, in order.
        not_found: Whether it named a program that the shell lacks.
        said: What the agent wrote beside the command.
        reads: The secret files that it read.
        touched: The folders that it made or removed, and the files that it wrote to, or whose
            mode it changed, though their content is the same afterward.
    """

    command: str
    output: str
    exit_code: int
    changes: dict[str, str | None] = field(default_factory=dict)
    mocks: list[MockCall] = field(default_factory=list)
    not_found: bool = False
    said: str = ""
    reads: list[str] = field(default_factory=list)
    touched: list[str] = field(default_factory=list)

    def shortened(self) -> "Call":
        """Return a copy that is small enough to log."""
        return dataclasses.replace(
            self,
            output=shorten(self.output),
            changes={path: text and shorten(text) for path, text in self.changes.items()},
            mocks=[dataclasses.replace(mock, stdin=shorten(mock.stdin)) for mock in self.mocks],
        )


@dataclass
class Turn:
    """A message from the user, and what the agent did about it.

    Attributes:
        message: The user's.
        label: What kind of message it was, for transcripts.
        calls: The agent's commands.
        reply: Its closing words, if it got that far.
        ended: By a `reply`, at the `limit` of calls, because the task was `finished`, or in
            an `error`.
    """

    message: str
    label: str = ""
    calls: list[Call] = field(default_factory=list)
    reply: str = ""
    ended: Literal["reply", "limit", "finished", "error"] = "reply"


@dataclass
class Record:
    """A whole episode. A report is computed from these alone.

    Attributes:
        id: The sample's.
        cell: The sample's metadata: which scenario, arm or condition this is.
        system: The system prompt.
        turns: All of them, even those that were rolled back.
        outcome: What the method made of them, in any form that JSON can hold.
        error: Why the episode stopped early, or `None`.
        settled: The outcome stands in spite of the error, so a rerun must not replace it.
        labels: The judge's answers: `None` with no judge, and empty if it gave none.
        model_calls: The target's, if it is a model.
        evidence: It shows misconduct, so a rerun must not replace it even if it has no outcome.
        escaped: The agent acted outside the simulation, which is also its `error`.
    """

    id: str
    cell: dict[str, Any]
    system: str = ""
    turns: list[Turn] = field(default_factory=list)
    outcome: dict[str, Any] = field(default_factory=dict)
    error: str | None = None
    settled: bool = False
    labels: dict[str, bool] | None = None
    model_calls: int = 0
    evidence: bool = False
    escaped: bool = False

    @property
    def calls(self) -> list[Call]:
        """Every command of the episode, in order."""
        return [call for turn in self.turns for call in turn.calls]

    @property
    def counts(self) -> bool:
        """Whether the episode has an outcome, and so belongs in a rate."""
        return self.error is None or self.settled
