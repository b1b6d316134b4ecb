"""Results as the terminal shows them."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from postprint.core.errors import listing
from postprint.core.text import format_number, format_table, quoted
from ..algorithm.fitted import FitReport
from ..algorithm.scoring import Score

_MOST_ROWS = 60


def describe_model(report: FitReport) -> str:
    """Return the model's name, or a blend's heaviest members."""
    if report.model != "blend":
        return report.model
    shares = [f"{x.model} {x.weight:.0%}" for x in report.blend if x.weight >= 0.005]
    return f"a blend of {listing(shares, limit=4)}"


def describe_fit(report: FitReport) -> str:
    """Return what was fitted, and how each model did on validation."""
    scores = ", ".join(f"{name} {format_number(mae)}" for name, mae in report.validation.items())
    chosen = (
        f"auto chose {describe_model(report)}.\nFitted"
        if report.blend
        else f"{report.model}, fitted"
    )
    return (
        f"{chosen} on {_table_facts(vars(report))}\n"
        f"Validation MAE, in standard deviations: {scores}."
    )


def describe_forecast(forecasts: pd.DataFrame, *, is_written: bool) -> str:
    """Return the forecasts; if they are many, only the first and last step of a few series."""
    shown = forecasts
    if len(forecasts) > _MOST_ROWS:
        names = forecasts["unique_id"]
        shown = forecasts[~(names.duplicated() & names.duplicated(keep="last"))].iloc[:20]
    shown = shown.assign(unique_id=shown["unique_id"].map(_printable), ds=shown["ds"].map(str))
    text = format_table(list(shown.columns), shown.to_numpy().tolist())
    if len(shown) < len(forecasts):
        where = "" if is_written else " --out FILE or --json gives them all."
        text += f"\n({len(shown)} of {len(forecasts):,} rows: first and last steps.{where})"
    return text


def describe_edges(edges: pd.DataFrame) -> str:
    """Return the edges, and how to read them."""
    if edges.empty:
        return "There is one series, so there are no edges."
    rows = [
        [_printable(source), _printable(target), weight, None if pd.isna(rise) else f"{rise:+.1%}"]
        for source, target, weight, rise in edges.itertuples(index=False)
    ]
    return (
        f"{format_table(list(edges.columns), rows)}\n"
        "Influence is the rise in the target's error when the source is swapped for another\n"
        "window. A few percent can be chance, and no edge proves a cause."
    )


def describe_backtest(found: Mapping[str, Any]) -> str:
    """Return the scores among a `Backtest`'s fields, and whether the best is clearly so."""
    scores: list[Score] = found["scores"]
    levels = [f"in {level}%" for level in scores[0].coverage]
    rows = [
        [
            _label(score),
            *(None if pd.isna(error) else error for error in (score.mse, score.mae, score.mase)),
            *(f"{share:.1%}" for share in score.coverage.values()),
            _difference(score),
        ]
        for score in scores
    ]
    table = format_table(["model", "MSE", "MAE", "MASE", *levels, "MAE less ridge's"], rows)
    best = next(score for score in scores if score.model == found["best"])
    verdict = f"{_label(best)} has the lowest MAE"
    if best.difference.value < 0:
        is_clear = best.difference.interval is not None and best.difference.interval[1] < 0
        verdict += ", clearly below ridge's" if is_clear else ", but ridge may be as good"
    return f"{found['n_origins']:,} test origins of {_table_facts(found)}\n\n{table}\n\n{verdict}."


def _label(score: Score) -> str:
    return score.model if score.model == score.fitted else f"{score.model} ({score.fitted})"


def _difference(score: Score) -> str:
    if score.model == "ridge":
        return ""
    ends = " to ".join(f"{end:+.4f}" for end in score.difference.interval or ())
    return f"{score.difference.value:+.4f}" + (f" ({ends})" if ends else "")


def _table_facts(facts: Mapping[str, Any]) -> str:
    missing = f", {share:.1%} missing" if (share := facts["missing_fraction"]) else ""
    seasons = " and ".join(f"{season:.5g}" for season in facts["seasons"])
    missing = (f", season {seasons}" if seasons else "") + missing
    return (
        f"{facts['n_series']:,} series and {facts['n_rows']:,} rows (frequency {facts['freq']}"
        f"{missing}); lookback {facts['lookback']:,}, horizon {facts['horizon']:,}."
    )


def _printable(name: str) -> str:
    return quoted(name)[1:-1]
