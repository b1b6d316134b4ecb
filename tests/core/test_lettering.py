import io
import warnings
import xml.dom.minidom

import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager
from PIL import Image

from postprint import PostprintWarning
from postprint.core.plots import drawing, render

UNDRAWN = "\U00020000\U00020001"  # ideographs that none of matplotlib's own fonts has


def plot(name, image_format):
    """Put a name in each kind of place that our plots have."""
    with drawing(1, 2) as (figure, [bars, lines]):
        bars.barh([name, "west"], [1, 2])
        lines.plot([0, 1], label=name)
        lines.set_xticks([0, 1], [name, "b"])
        lines.set(title=name, ylabel=name)
        lines.annotate(name, (0, 0))
        lines.legend()
    with warnings.catch_warnings(record=True, action="always") as caught:
        return render(figure, image_format), [each.message for each in caught]


@pytest.fixture
def installed(monkeypatch):
    """The machine's font files: none, until a test adds one."""
    paths, manager = [], font_manager.fontManager
    own = [font for font in manager.ttflist if "mpl-data" in font.fname]
    monkeypatch.setattr(manager, "ttflist", own)
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: paths)
    return paths


@pytest.mark.parametrize("control", ["\x1b[0m", "\x00", "\x0b", "\udc80", "\uffff"])
def test_a_control_character_is_drawn_spelled_out(control):
    svg, caught = plot(f"a{control}", "svg")
    xml.dom.minidom.parseString(svg)
    assert (svg, caught) == (plot(f"a{ascii(control)[1:-1]}", "svg")[0], [])


@pytest.mark.parametrize("image_format", ["png", "svg", "pdf"])
def test_a_script_with_no_font_draws_one_warning(installed, image_format):
    _, [warning] = plot(UNDRAWN, image_format)
    assert (type(warning), warning.code) == (PostprintWarning, "missing_font")


def test_a_font_installed_after_the_warning_is_used(installed, tmp_path):
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    for corner in [(0, 900), (1000, 900), (1000, 0)]:
        pen.lineTo(corner)
    pen.closePath()
    font = FontBuilder(1000)
    font.setupGlyphOrder([".notdef", "block"])
    font.setupCharacterMap(dict.fromkeys(map(ord, UNDRAWN), "block"))
    font.setupGlyf({".notdef": TTGlyphPen(None).glyph(), "block": pen.glyph()})
    font.setupHorizontalMetrics({".notdef": (1000, 0), "block": (1000, 0)})
    font.setupHorizontalHeader(ascent=900, descent=-100)
    font.setupNameTable({"familyName": "Blocks", "styleName": "Regular"})
    font.setupOS2()
    font.setupPost()
    font.save(tmp_path / "blocks.ttf")
    (tmp_path / "damaged.ttf").write_bytes(b"no font")

    def ink(png):
        return np.sum(np.asarray(Image.open(io.BytesIO(png)).convert("L")) < 20)

    boxes, _ = plot(UNDRAWN, "png")
    installed += map(str, tmp_path.iterdir())
    blocks, caught = plot(UNDRAWN, "png")
    assert caught == []
    assert ink(blocks) > ink(boxes) + 2000  # twelve solid blocks of 20 by 18 pixels
