"""Control characters in a user's text, which a terminal would obey and an SVG file cannot hold."""

import re

_CONTROLS = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f"  # all but tab and newline
    r"\u202d\u202e"  # these reverse the rest of a line, numbers included
    r"\ud800-\udfff\ufffe\uffff]"  # not characters at all, as in a file name that is not UTF-8
)


def escape_controls(text: str) -> str:
    r"""Return text with its control characters spelled out, so that two names still differ.

    Examples:
        >>> print(escape_controls("\x1b[31m東京"))
        \x1b[31m東京
    """
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def drop_controls(text: str) -> str:
    """Return running text, such as a model's reply, without its control characters."""
    return _CONTROLS.sub("", text)
