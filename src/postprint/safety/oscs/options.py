"""A gate's options, which are also the flags of `fit` and `evaluate`. Light enough for `--help`."""

from dataclasses import dataclass
from numbers import Real
from typing import Annotated, Literal, get_args

import typer

from postprint.core.checks import check_number
from postprint.core.errors import InputError, check_choice

Higher = Literal["suspicious", "benign"]
EstimatorName = Literal["rank", "paper"]

_SHORTEST_WINDOW, _LONGEST_WINDOW = 100, 10**15
_RANK_ONLY = ("margin", "max_risk", "window", "min_attack_share")


@dataclass(frozen=True)
class GateOptions:
    """The arguments of `OSCS`, checked."""

    alpha: Annotated[
        float,
        typer.Option(metavar="SHARE", help="The most attacks there may be among accepted items."),
    ] = 0.05
    higher: Annotated[Higher, typer.Option(help="What a higher score means.")] = "suspicious"
    estimator: Annotated[
        EstimatorName, typer.Option(help="rank ignores the scale of scores; paper uses densities.")
    ] = "rank"
    margin: Annotated[
        float,
        typer.Option(metavar="ERRORS", help="Standard errors of caution in the benign share."),
    ] = 0.5
    max_risk: Annotated[
        float,
        typer.Option(metavar="RISK", help="Reject any item likelier than this to be an attack."),
    ] = 0.8
    window: Annotated[
        int | None,
        typer.Option(metavar="N", help="Remember at most about N items; 100 or more."),
    ] = None
    min_attack_share: Annotated[
        float,
        typer.Option(metavar="SHARE", help="Assume at least this share of attacks in the traffic."),
    ] = 0.0

    def __post_init__(self) -> None:
        check_choice("higher", self.higher, get_args(Higher))
        check_choice("estimator", self.estimator, get_args(EstimatorName))
        checked = {
            "alpha": check_number("alpha", self.alpha, above=0, below=1, remedy="5% is 0.05."),
            "margin": check_number("margin", self.margin, most=100),
            "max_risk": check_number("max_risk", self.max_risk, above=0, most=1),
            "min_attack_share": check_number("min_attack_share", self.min_attack_share, below=1),
            "window": None if self.window is None else _as_window(self.window),
        }
        vars(self).update(checked)
        changed = [name for name in _RANK_ONLY if getattr(self, name) != getattr(GateOptions, name)]
        if self.estimator == "paper" and changed:
            raise InputError(
                f'{changed[0]}: the estimator "paper" has no such option. Leave it out, or use '
                'the estimator "rank".'
            )

    @property
    def sign(self) -> float:
        """What to multiply scores by, so that higher is more suspicious."""
        return 1.0 if self.higher == "suspicious" else -1.0


def _as_window(value: object) -> int:
    if isinstance(value, Real) and value <= _LONGEST_WINDOW:
        items = float(value)
        if items >= _SHORTEST_WINDOW and items.is_integer():
            return int(items)
    raise InputError(
        f"window: expected a whole number of items, from {_SHORTEST_WINDOW} to "
        f"{_LONGEST_WINDOW:,}, found {value!r}. Leave it out to set no limit."
    )
