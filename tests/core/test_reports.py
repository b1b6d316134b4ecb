import itertools

import matplotlib as mpl
import pytest

from postprint import InputError
from postprint.core import plots
from postprint.core.reports import Report

MARKUP = '"><script>$\\x^{$'


def figure():
    with plots.drawing() as (drawn, [axes]):
        axes.plot([1, 20, 300], label=MARKUP)
        plots.label_log_axis(axes)
        axes.legend()
    return drawn


def test_text_is_escaped_wherever_it_stands_and_nothing_is_fetched():
    report = Report(MARKUP, MARKUP)
    report.heading(MARKUP)
    report.paragraph(MARKUP)
    report.facts({MARKUP: MARKUP})
    report.warnings([{"code": MARKUP, "message": MARKUP}])
    report.table([MARKUP, "number"], [[MARKUP, 1234.56]])
    report.figure(figure(), MARKUP)
    page = report.html()
    assert page.count("&lt;script&gt;") == 13
    assert "<script" not in page
    assert "http:" not in page
    assert '<td class="number">1,235</td>' in page


@pytest.mark.parametrize(
    ("name", "start"), [("p.png", b"\x89PNG"), ("p.SVG", b"<?xml"), ("p.pdf", b"%PDF")]
)
def test_plots_repeat_exactly_and_leave_matplotlib_as_it_was(tmp_path, name, start):
    before = dict.copy(mpl.rcParams)
    first, second = (plots.save_plot(figure(), tmp_path / name).read_bytes() for _ in range(2))
    assert first.startswith(start)
    assert first == second
    assert dict.copy(mpl.rcParams) == before


def test_an_unknown_picture_format_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"\.png"):
        plots.save_plot(figure(), tmp_path / "p.bmp")


def test_an_edit_is_highlighted_and_escaped():
    report = Report("Edits")
    report.edit("a <b> old", "a <b> new  ", "<i>")
    page = report.html()
    assert "<div>a &lt;b&gt; <del>old</del></div>" in page
    assert "<div>a &lt;b&gt; <ins>new  </ins></div>" in page
    assert "<i>" not in page


def test_a_transcript_is_folded_and_escaped():
    report = Report("title")
    report.transcript(MARKUP, [(MARKUP, MARKUP)])
    page = report.html()
    assert "<details><summary>" in page
    assert "<script>" not in page
    assert page.count("&lt;script&gt;") == 3


@pytest.mark.parametrize("low", [0.0045, 1.1, 80])
@pytest.mark.parametrize("span", [1.2, 4, 12, 90, 1e4])
def test_a_logarithmic_axis_has_labels_that_stay_apart(low, span):
    with plots.drawing() as (drawn, [axes]):
        plots.label_log_axis(axes, "x")
        axes.set_xlim(low, low * span)
    drawn.draw_without_rendering()
    shown = [
        label
        for label in axes.get_xticklabels(which="both")
        if label.get_text() and low <= label.get_position()[0] <= low * span
    ]
    assert len(shown) >= 2
    boxes = [label.get_window_extent() for label in shown]
    assert not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))
