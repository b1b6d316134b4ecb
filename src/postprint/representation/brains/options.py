"""Names and limits that the library and the command line share. Light enough for `--help`."""

from collections.abc import Iterable

from postprint.core.checks import check_number
from postprint.core.errors import InputError, check_choice

METRICS = ("cka", "cka_rbf", "rsa", "encoding")
DEFAULT_METRICS = ("cka", "rsa")
POOLS = ("mean", "cls", "grid4")
MODALITIES = ("vision", "language")
TRENDS = ("polynomial", "none", "difference")
MAP_VALUES = ("score", "depth", "modality_difference")
NSD_IMAGES = ("shared", "unique", "all")

FEWEST_STIMULI = 8
# Below this, a score over the ceiling is mostly noise over noise.
LOWEST_USABLE_CEILING = 0.1


def check_metrics(metrics: str | Iterable[str], sigma: float | None = None) -> tuple[str, ...]:
    """Return the distinct metrics, or refuse an unknown one or a width that none would use.

    Examples:
        >>> check_metrics(["cka-rbf", "rsa", "rsa"])
        ('cka_rbf', 'rsa')
    """
    given = [metrics] if isinstance(metrics, str) else metrics
    names = tuple(dict.fromkeys(str(name).replace("-", "_") for name in given))
    for name in names or ("",):
        check_choice("metric", name, METRICS)
    if sigma is not None and "cka_rbf" not in names:
        raise InputError("sigma is the width of the metric cka_rbf. Ask for that, or leave it out.")
    if sigma is not None:
        check_number("sigma", sigma, above=0, remedy="Leave it out for the median.")
    return names
