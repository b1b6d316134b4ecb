from dataclasses import dataclass
from typing import NamedTuple

import pytest

from postprint.core.serialization import plain, rebuild


class Point(NamedTuple):
    x: float
    y: float


@dataclass
class Stop:
    name: str
    at: Point | None


@dataclass
class Route:
    stops: tuple[Stop, ...]
    by_name: dict[str, Stop]
    via: str | tuple[str, str]


STOP = Stop("a", Point(1, 2))
ROUTE = Route((STOP, Stop("b", None)), {"a": STOP}, ("c", "d"))


def test_what_was_made_plain_is_rebuilt():
    assert rebuild(Route, plain(ROUTE)) == ROUTE
    assert rebuild(Route, plain(ROUTE) | {"via": "c"}).via == "c"


@pytest.mark.parametrize("field", ["stops", "by_name", "via", "unknown"])
@pytest.mark.parametrize("wrong", [None, 3, [None], [{"name": 1, "at": None}], {"a": "b"}])
def test_a_field_of_the_wrong_shape_is_refused(field, wrong):
    with pytest.raises((TypeError, ValueError)):
        rebuild(Route, plain(ROUTE) | {field: wrong})
