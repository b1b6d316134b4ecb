"""The bundled example: where to put bikes overnight in San Francisco."""

from collections.abc import Sequence
from pathlib import Path

PLANS = Path(__file__).parents[1] / "data" / "bike_plans.csv"
TARGET = "failed_trips"
FLEET = 128
INTRO = (
    "No table was given, so this is the bundled example: 1,500 ways to place bikes overnight at "
    "San Francisco's 12 busiest stations. Each was costed by replaying 257,124 real trips of 2014 "
    "(Bay Area Bike Share, CC0) and counting the failures in a day."
)
_STATIONS = {
    "s70": "Caltrain, Townsend at 4th",
    "s69": "Caltrain 2, 330 Townsend",
    "s50": "Ferry Building",
    "s55": "Transbay Terminal",
    "s77": "Market at Sansome",
    "s61": "2nd at Townsend",
    "s74": "Steuart at Market",
    "s65": "Townsend at 7th",
    "s60": "Embarcadero at Sansome",
    "s67": "Market at 10th",
    "s64": "2nd at South Park",
    "s76": "Market at 4th",
}


def labels(columns: Sequence[str], target: str) -> dict[str, str]:
    """Return what a reader sees for each column: its own name, and in this example its station."""
    if target == TARGET and _STATIONS.keys() >= set(columns):
        return {name: f"{_STATIONS[name]} ({name})" for name in columns}
    return {name: name for name in columns}
