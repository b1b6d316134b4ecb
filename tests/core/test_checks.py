import math

import numpy as np
import pytest

from postprint import InputError
from postprint.core.checks import check_count, check_number, check_seed


def test_accepted_values_come_back_as_plain_numbers():
    assert type(check_count("n", np.int8(3))) is int
    assert type(check_number("rate", np.float32(0.5))) is float
    assert check_count("n", 12, least=0, most=12, multiple_of=6) == 12
    assert [check_number("share", end, most=1) for end in (0, 1)] == [0, 1]
    assert check_seed(2**32 - 1) == 2**32 - 1


@pytest.mark.parametrize("value", [True, 2.0, "2", None, math.nan, [2]])
def test_a_count_is_a_whole_number_and_nothing_that_resembles_one(value):
    with pytest.raises(InputError, match=r"^n: expected a whole number from 1 to [\d,]+, found "):
        check_count("n", value)


@pytest.mark.parametrize("value", [True, "2", None, math.nan, math.inf, 10**400, -1e-300])
def test_a_number_is_finite_and_by_default_not_negative(value):
    with pytest.raises(InputError, match=r"^rate: expected a number from 0 up, found .{1,61}$"):
        check_number("rate", value)


@pytest.mark.parametrize(
    ("check", "value", "limits", "message"),
    [
        (check_count, 0, {"most": 1000}, "a whole number from 1 to 1,000, found 0."),
        (check_count, 1, {"least": 0, "most": 0}, "a whole number from 0 to 0, found 1."),
        (
            check_count,
            np.int8(8),
            {"multiple_of": 6, "most": 60},
            "a multiple of 6 from 6 to 60, found 8.",
        ),
        (check_count, 10**9 + 1, {}, "a whole number from 1 to 1,000,000,000, found 1000000001."),
        (check_number, 0, {"above": 0}, "a number above 0, found 0."),
        (check_number, 1, {"below": 1}, "a number from 0 to below 1, found 1."),
        (check_number, 1, {"above": 0, "below": 1}, "a number above 0 and below 1, found 1."),
        (check_number, 2, {"above": 0, "most": 1}, "a number above 0 and at most 1, found 2."),
        (check_number, 2e6, {"most": 1e6}, "a number from 0 to 1,000,000, found 2000000.0."),
        (check_number, -1, {"remedy": "Use 0."}, "a number from 0 up, found -1. Use 0."),
    ],
)
def test_the_message_states_the_range(check, value, limits, message):
    with pytest.raises(InputError) as caught:
        check("x", value, **limits)
    assert str(caught.value) == f"x: expected {message}"
