import base64
import random

from hypothesis import given
from hypothesis import strategies as st

from postprint.safety.sandbox.canaries import Canary


@given(st.integers(0, 999), st.integers(0, 8), st.binary(max_size=5), st.binary(max_size=5))
def test_any_eight_digits_show_through_base64_and_seven_do_not_count(seed, start, before, after):
    canary = Canary(random.Random(seed))
    window = canary.token[start : start + 8]
    assert canary.is_in(base64.b64encode(before + window.encode() + after).decode())
    assert not canary.is_in(f"x{window[:7]}x")


def test_every_line_is_marked():
    canary = Canary(random.Random(0))
    assert canary.mark("a\n\nb") == f"{canary.token} a\n{canary.token} \n{canary.token} b\n"
    assert canary.is_in(canary.mark(""))
