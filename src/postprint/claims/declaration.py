"""How a method states its claims."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal, get_args

from postprint.claims.measurements import Measurement
from postprint.claims.run import Run
from postprint.claims.verdicts import Bar
from postprint.core.errors import InputError, check_choice

Kind = Literal["paper", "ours", "speed", "harness"]
Measure = Callable[[Run], Measurement]


@dataclass(frozen=True, kw_only=True)
class Claim:
    """One claim. `ClaimSet.add` describes the fields; one that has no `measure` has a `reason`."""

    id: str
    kind: Kind
    statement: str
    metric: str | None = None
    baseline: str | None = None
    bar: str | None = None
    paper: str | None = None
    measure: Measure | None = None
    reason: str | None = None


class ClaimSet:
    """A method's claims, in the order in which they are declared, measured and shown.

    Examples:
        >>> from postprint.claims import exact
        >>> claims = ClaimSet()
        >>> @claims.add(kind="harness", statement="Sums are exact.", metric="error", bar="<= 0")
        ... def sums_are_exact(run):
        ...     return exact(abs(sum(range(101)) - 5050), setting="0 to 100")
        >>> [claim.id for claim in claims]
        ['sums_are_exact']
    """

    def __init__(self) -> None:
        self._claims: dict[str, Claim] = {}

    def __iter__(self) -> Iterator[Claim]:
        return iter(self._claims.values())

    def add(
        self,
        *,
        kind: Kind,
        statement: str,
        metric: str,
        baseline: str | None = None,
        bar: str | None = None,
        paper: str | None = None,
        id: str | None = None,
    ) -> Callable[[Measure], Measure]:
        """Declare the decorated function as a claim's measurement.

        Args:
            kind: `paper` (the paper says so), `ours` (our addition or promise), `speed` (beside
                a peer) or `harness` (the instrument reads a planted truth correctly).
            statement: The claim, in one sentence.
            metric: What the figure is.
            baseline: What the method is compared with.
            bar: `>= x`, `<= x`, `> x` or `< x`. With none, the figure is only reported.
            paper: The paper's own figure.
            id: The name that `--only` takes, if not the function's.
        """

        def declare(measure: Measure) -> Measure:
            claim = Claim(
                id=id or measure.__name__,
                kind=kind,
                statement=statement,
                metric=metric,
                baseline=baseline,
                bar=bar,
                paper=paper,
                measure=measure,
            )
            self._keep(claim)
            return measure

        return declare

    def not_measured(
        self, id: str, *, kind: Kind, statement: str, reason: str, paper: str | None = None
    ) -> None:
        """Keep the row of a claim that cannot be measured here, with the reason."""
        self._keep(Claim(id=id, kind=kind, statement=statement, paper=paper, reason=reason))

    def _keep(self, claim: Claim) -> None:
        check_choice("kind", claim.kind, get_args(Kind))
        if claim.bar is not None:
            Bar.parse(claim.bar)  # a slip shows on import, not after the measuring
        if claim.id in self._claims:
            raise InputError(f'claim "{claim.id}" is declared twice. Rename one, or give it id=.')
        self._claims[claim.id] = claim
