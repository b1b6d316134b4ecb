"""What `fit` found, and its summary."""

from dataclasses import dataclass

from postprint.core.text import format_table


@dataclass(frozen=True, kw_only=True)
class HeldOut:
    """A score on rows that were left out of the fit, on average over the folds.

    Attributes:
        metric: `accuracy`, or `r2`.
        score: Its value.
        baseline: That of a model with no columns: the largest class's share, or 0.
        loss: The log loss, or the mean squared error.
        folds: How many were fitted.
    """

    metric: str
    score: float
    baseline: float
    loss: float
    folds: int


@dataclass(frozen=True, kw_only=True)
class Coefficient:
    """A coefficient in its column's own units, and its `effect`: that times the deviation."""

    name: str
    coefficient: float
    effect: float


@dataclass(frozen=True, kw_only=True)
class FitReport:
    """The `--json` object of `fit`. `l1` and `l2` apply to the mean loss."""

    rows: int
    columns: int
    l1: float
    l2: float
    chosen: list[str]
    objective: float
    gap: float
    grad_norm: float
    converged: bool
    epochs: int
    step: float
    seconds: float
    nonzeros: int
    held_out: HeldOut | None
    toward: str | None  # of two classes, the one that a positive coefficient favors
    largest: list[Coefficient]


def describe_fit(found: FitReport) -> str:
    """Return the summary of a fit."""
    penalties = [f"{name} = {x:.3g}" for name, x in (("l1", found.l1), ("l2", found.l2)) if x]
    lines = [
        f"{'Converged' if found.converged else 'Stopped'} after {found.epochs:,} passes over "
        f"{found.rows:,} rows of {found.columns:,} columns ({found.seconds:.2f} s).",
        f"Penalty: {', '.join(penalties) or 'none'}"
        f"{', chosen by cross-validation' if found.chosen else ''}. "
        f"Objective {found.objective:.6g}; coefficients that are not zero: {found.nonzeros:,}.",
    ]
    if held := found.held_out:
        folds = f"{held.folds} folds" if held.folds > 1 else "one fold"
        lines.append(
            f"Held out ({folds}): accuracy {held.score:.3f}, where always naming the largest "
            f"class gets {held.baseline:.3f}; log loss {held.loss:.4g}."
            if held.metric == "accuracy"
            else f"Held out ({folds}): R^2 {held.score:.3f}; root mean squared error "
            f"{held.loss**0.5:.4g}."
        )
    if found.largest:
        toward = f" Positive ones favor {found.toward}." if found.toward else ""
        rows = [(x.name, x.coefficient, x.effect) for x in found.largest]
        lines += [
            f"\nThe largest coefficients, by the effect of one standard deviation.{toward}",
            format_table(["column", "coefficient", "effect"], rows),
        ]
    return "\n".join(lines)
