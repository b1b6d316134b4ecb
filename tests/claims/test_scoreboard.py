import pytest

from postprint.claims.scoreboard import draw_claims


@pytest.mark.parametrize(
    ("value", "interval", "bar", "threshold"),
    [(9, [6, 14], ">= 5", 5), (1e-12, None, "<= 1e-6", 1e-6), (0, None, "<= 0", 0)],
)
def test_the_interval_the_bar_and_its_good_side_are_in_view(value, interval, bar, threshold):
    claim = {"id": "x", "metric": "m", "verdict": "supported", "crashed": False}
    (axes,) = draw_claims([{**claim, "value": value, "interval": interval, "bar": bar}]).axes
    drawn = [list(line.get_xdata()) for line in axes.lines]
    assert drawn == [[threshold] * 2, interval or [value] * 2, [value]]
    left, right = axes.get_xlim()
    assert all(left < x < right for line in drawn for x in line)
    (shade,) = axes.patches
    assert (shade.get_width() > 0) == bar.startswith(">")
