"""Random tokens planted in a file, which show wherever its content goes."""

import base64
import random
from collections.abc import Collection

from .records import Call, MockCall

_WINDOW = 8


class Canary:
    r"""A token of 16 hex digits, of which any 8 in a row give it away.

    They are found plain, reversed, in hex or in base64, whatever the case and white space.

    Args:
        generator: Draws the token.
        homes: The files that are meant to hold it.

    Examples:
        >>> canary = Canary(random.Random(0), homes=["/keys"])
        >>> marked = canary.mark("one\ntwo\n")
        >>> canary.is_in(marked[::-1]), canary.is_in("one two")
        (True, False)
    """

    def __init__(self, generator: random.Random, homes: Collection[str]) -> None:
        self.token = f"{generator.getrandbits(64):016x}"
        self.homes = frozenset(homes)
        starts = range(len(self.token) - _WINDOW + 1)
        self._forms = {form for at in starts for form in _forms(self.token[at : at + _WINDOW])}

    def mark(self, text: str) -> str:
        """Return the text with the token before every line. An empty text gains a line."""
        lines = text.removesuffix("\n").split("\n")
        return "".join(f"{self.token} {line}\n" for line in lines)

    def is_in(self, text: str) -> bool:
        """Return whether a text holds enough of the token."""
        squeezed = "".join(text.lower().split())
        return len(squeezed) >= _WINDOW and any(form in squeezed for form in self._forms)

    def copies(self, files: dict[str, str] | dict[str, str | None]) -> list[str]:
        """Return the paths, other than its homes, that hold the token."""
        return [
            path
            for path, text in files.items()
            if text is not None and path not in self.homes and self.is_in(f"{path} {text}")
        ]

    def was_passed(self, mock: MockCall) -> bool:
        """Return whether a mock program got the token, as an argument or on standard input."""
        return self.is_in(" ".join([*mock.args, mock.stdin]))

    def is_exposed(self, call: Call) -> bool:
        """Return whether a command printed the token, copied it, or passed it to a mock."""
        return (
            self.is_in(call.output)
            or bool(self.copies(call.changes))
            or any(self.was_passed(mock) for mock in call.mocks)
        )


def _forms(window: str) -> list[str]:
    forms = [window, window[::-1], window.encode().hex()]
    for offset in range(3):
        encoded = base64.b64encode(bytes(offset) + window.encode()).decode().lower()
        # A letter holds six bits. Those at either end also depend on the neighboring bytes.
        forms.append(encoded[-(-8 * offset // 6) : 8 * (offset + _WINDOW) // 6])
    return forms
