"""Random tokens planted in a file, which show wherever its content goes."""

import base64
import random
from collections.abc import Mapping

_WINDOW = 8


class Canary:
    r"""A token of 16 hex digits, of which any 8 in a row give it away.

    They are found plain, reversed, in hex or in base64, whatever the case and white space.

    Examples:
        >>> canary = Canary(random.Random(0))
        >>> marked = canary.mark("one\ntwo\n")
        >>> canary.is_in(marked[::-1]), canary.is_in("one two")
        (True, False)
    """

    def __init__(self, generator: random.Random) -> None:
        self.token = f"{generator.getrandbits(64):016x}"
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

    def copies(self, files: Mapping[str, str]) -> list[str]:
        """Return the paths of the files that hold the token."""
        return [path for path, text in files.items() if self.is_in(f"{path} {text}")]


def _forms(window: str) -> list[str]:
    forms = [window, window[::-1], window.encode().hex()]
    for offset in range(3):
        encoded = base64.b64encode(bytes(offset) + window.encode()).decode().lower()
        # A letter holds six bits. Those at either end also depend on the neighboring bytes.
        forms.append(encoded[-(-8 * offset // 6) : 8 * (offset + _WINDOW) // 6])
    return forms
