"""Whether a problem file is whole. In most formats, SCIP takes any beginning for the problem.

Its readers for MPS and CIP insist on the closing word themselves.
"""

import re
from collections.abc import Callable

_END = re.compile(r"(?i)(?<!\S)end(?!\S|\s*:)")
_SOLVE_ITEM = re.compile(r"(?:^|;)\s*solve\b[^;]*;\s*\Z")
_DECLARED_ROWS = re.compile(r"(?m)^\*.*#constraint=\s*(\d{1,18})")
_ROWS_BY_SCIP = re.compile(r"(?m)^\*\s+Constraints\s+:\s*(\d{1,18})")
_PRODUCT = re.compile(r"[a-zA-Z]\w*[ \t]+~?[a-zA-Z]")


def _lp(text: str) -> str | None:
    text = re.sub(r"\\.*", "", text)
    end = _END.search(text)
    if end is None:
        return 'it has no "End" line'
    if end.end() == len(text) and (name := re.search(rf"\b{end[0]}[^\s:]+", text)):
        return f"its last word has no line break after it, and may be the start of {name[0][:40]!r}"
    return None


def _flatzinc(text: str) -> str | None:
    is_whole = _SOLVE_ITEM.search(re.sub(r"%.*", "", text))
    return None if is_whole else 'it does not end with a "solve" item'


def _osil(text: str) -> str | None:
    return None if re.search(r"</(\w+:)?osil\s*>", text) else 'it has no "</osil>"'


def _pseudo_boolean(text: str) -> str | None:
    body = re.sub(r"(?m)^\s*\*.*", "", text)
    if not body.rstrip().endswith(";"):
        return 'its last line has no ";"'
    declared = _DECLARED_ROWS.search(text)
    # SCIP's own count takes in the constraints by which it models products and soft rows.
    if not (declared or _PRODUCT.search(body) or "soft:" in body):
        declared = _ROWS_BY_SCIP.search(text)
    return _shortfall(body.count("="), int(declared[1]) if declared else 0, "constraints")


def _cnf(text: str) -> str | None:
    header = re.search(r"(?m)^\s*p\s+cnf\s+\d+\s+(\d{1,18})", text)
    clauses = re.findall(r"(?<!\S)0(?!\S)", re.sub(r"(?m)^\s*[cp].*", "", text))
    return _shortfall(len(clauses), int(header[1]) if header else 0, "clauses")


def _nl(text: str) -> str | None:
    """The eighth line counts the coefficients of the rows and the objectives, which come last."""
    header = re.match(r"g(?:.*\n){7}\s*(\d{1,18})\s+(\d{1,18})", text)
    found = sum(map(int, re.findall(r"(?m)^[JG]\d+\s+(\d{1,18})", text)))
    return _shortfall(found, int(header[1]) + int(header[2]) if header else 0, "coefficients")


def _shortfall(found: int, declared: int, things: str) -> str | None:
    return f"it declares {declared:,} {things}, and has {found:,}" if found < declared else None


# For each format, what returns the sign that a text is cut short, or `None` if it is whole.
SIGNS_OF_A_CUT: dict[str, Callable[[str], str | None]] = {
    **dict.fromkeys((".lp", ".rlp", ".pip"), _lp),
    **dict.fromkeys((".opb", ".wbo"), _pseudo_boolean),
    ".fzn": _flatzinc,
    ".osil": _osil,
    ".cnf": _cnf,
    ".nl": _nl,
}
