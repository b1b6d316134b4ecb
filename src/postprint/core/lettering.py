"""Make a figure's text drawable, whatever script or control characters the user's names hold."""

import contextlib
from pathlib import Path

from matplotlib import font_manager, ft2font
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter

from postprint.core.errors import warn
from postprint.core.text import escape_controls

_PLACEHOLDERS = ("Last Resort", "LastResort", ".")  # they have a box for every character


def prepare_text(figure: Figure) -> None:
    """Spell out control characters, and add the machine's fonts for what the usual one lacks."""
    for axis in figure.findobj(Axis):
        _escape_ticks(axis)
    texts = figure.findobj(Text)
    for text in texts:
        text.set_text(_escaped(text.get_text()))
    letters = {letter for text in texts for letter in text.get_text() if letter.isprintable()}
    lacking = letters - _drawn_by(font_manager.findfont(font_manager.FontProperties()), letters)
    if not lacking:
        return
    families, lacking = _choose_fonts(lacking)
    for text in texts:
        text.set_fontfamily(list(dict.fromkeys([*text.get_fontfamily(), *families])))
    if lacking:
        # No example, so that a report's many plots give one warning between them.
        warn(
            "missing_font",
            "Some names in the plot are in a script that no font on this machine has, and show as "
            "boxes. Install a font for it, such as Noto Sans CJK for Chinese, Japanese and Korean.",
        )


def _escaped(text: str) -> str:
    return escape_controls(text).replace("\t", " ")


def _escape_ticks(axis: Axis) -> None:
    """A tick's label is written afresh by its formatter at each drawing."""
    if any(label.get_text() != _escaped(label.get_text()) for label in axis.get_ticklabels()):
        formatter = axis.get_major_formatter()
        axis.set_major_formatter(FuncFormatter(lambda x, place: _escaped(formatter(x, place))))


def _choose_fonts(letters: set[str]) -> tuple[list[str], set[str]]:
    """Return few families that draw these letters between them, and the letters that none does."""
    manager = font_manager.fontManager
    # matplotlib lists the fonts once and keeps the list, so it misses any installed since.
    for path in sorted(set(font_manager.findSystemFonts()) - {x.fname for x in manager.ttflist}):
        with contextlib.suppress(OSError, RuntimeError, ValueError):  # damaged, or only bitmaps
            manager.addfont(path)
    drawn = {
        font.name: _drawn_by(font.fname, letters)
        for font in manager.ttflist
        if font.style == "normal" and not font.name.startswith(_PLACEHOLDERS)
    }
    names = sorted(drawn, key=lambda name: ("Sans" not in name, "Mono" in name, name))
    families, left = [], set(letters)
    while drawn[best := max(names, key=lambda name: len(drawn[name] & left))] & left:
        families.append(best)
        left -= drawn[best]
    return families, left


def _drawn_by(path: str | Path, letters: set[str]) -> set[str]:
    try:
        font = ft2font.FT2Font(str(path))
    except (OSError, RuntimeError):  # removed since it was listed
        return set()
    return {letter for letter in letters if font.get_char_index(ord(letter))}
