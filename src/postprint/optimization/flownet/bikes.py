"""The bundled example: where to put bikes overnight in San Francisco."""

from pathlib import Path

PLANS = Path(__file__).parent / "data" / "bike_plans.csv"
TARGET = "failed_trips"
FLEET = 128
INTRO = (
    "No table was given, so this is the bundled example: 1,500 ways to place bikes overnight at "
    "San Francisco's 12 busiest stations. Each was costed by replaying 257,124 real trips of 2014 "
    "(Bay Area Bike Share, CC0) and counting the failures in a day."
)
