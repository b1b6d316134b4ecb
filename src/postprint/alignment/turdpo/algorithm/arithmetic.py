"""Find the equations in a step, and check them. They are parsed, and never run as code."""

import ast
import itertools
import math
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass

from .language import NUMBER, read_number

_TOLERANCE = 0.005
_MOST_TOKENS = 60  # on one side of an equation
_OPERATIONS: dict[type, Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: math.pow,  # on floats, so a tower of powers overflows at once
}
_SPELLINGS = {
    **dict.fromkeys(("x", "of", "times", "\N{MULTIPLICATION SIGN}", "·", r"\times", r"\cdot"), "*"),
    **dict.fromkeys(("÷", r"\div"), "/"),
    **dict.fromkeys(("\N{MINUS SIGN}", "\N{EN DASH}"), "-"),
    "^": "**",
    "plus": "+",
    "minus": "-",
}
_CALCULATOR = re.compile(r"<<([^<>]*)>>")
_FRACTION = re.compile(r"\\d?frac\{([^{}]*)\}\{([^{}]*)\}")
_IGNORED = re.compile(r"\\[()\[\],]|\\(?:left|right)|\\?[$€£]|\\(?=%)|(?<![\d)])\*\*|\*\*(?![\d(])")
# Each token has a letter for its kind, so that the grammar can be a pattern over those letters:
# number, minus, operator, unknown notation, word, variable, left and right bracket, equals,
# punctuation, and z for anything else.
_TOKEN = re.compile(
    rf"(?P<n>(?:{NUMBER})%?)"
    r"|(?P<m>[-\N{MINUS SIGN}\N{EN DASH}])"
    r"|(?P<o>\*\*|[+*^÷·\N{MULTIPLICATION SIGN}]|/(?! ?[a-z]{2})|\\(?:times|cdot|div)"
    r"|(?<![a-z])x(?= *[\d(.])|(?<=[\d%)] )of(?= [\d(])|(?:plus|minus|times)(?= [\d(]))"
    r"|(?P<u>remainder|[a-z]{2,9}(?=\()|(?<=\d):(?=\d))"
    r"|(?P<w>(?:/ ?)?[a-z]{2,})|(?P<v>[a-z])|(?P<l>\()|(?P<r>\))|(?P<e>=)"
    r"|(?P<p>[.,:;?\"])|(?P<z>\S)"
)
_TERM = r"l*m?nw{0,3}(?:r+w{0,2})?"
_LEFT = re.compile(rf"{_TERM}(?:[om]{_TERM})+$")
_RIGHT = re.compile(rf"(?>{_TERM}(?:[om]{_TERM})*)(?!u)(?:(?<=w)|(?![omvnl]))")


@dataclass(frozen=True)
class Equation:
    """The numbers on an equation's left, the value on its right, and whether they agree.

    `holds` is `None` if that cannot be told, as after a division by zero.
    """

    operands: list[float]
    result: float | None
    holds: bool | None


def find_equations(text: str) -> list[Equation]:
    """Return a step's equations: its `<<3*4=12>>` notes, or else those that it writes out.

    Examples:
        >>> find_equations("She has 3 boxes x 4 pens = 13 pens.")
        [Equation(operands=[3.0, 4.0], result=13.0, holds=False)]
    """
    if "=" not in text:
        return []
    text = " ; ".join(_CALCULATOR.findall(text)) or text
    text = _IGNORED.sub("", _FRACTION.sub(r"((\1)/(\2))", text.lower()))
    matches = list(_TOKEN.finditer(text))
    kinds, tokens = "".join(str(each.lastgroup) for each in matches), [each[0] for each in matches]
    equations = []
    for sign in (index for index, kind in enumerate(kinds) if kind == "e"):
        left = _LEFT.search(kinds, max(sign - _MOST_TOKENS, 0), sign)
        right = _RIGHT.match(kinds, sign + 1, sign + _MOST_TOKENS)
        # After an operator, a variable or a number, the match is only the tail of a longer side.
        if left and right and kinds[left.start() - 1 : left.start()] in ("", "w", "p", "e"):
            sides = (
                list(zip(kinds[slice(*side.span())], tokens[slice(*side.span())], strict=True))
                for side in (left, right)
            )
            equations.append(_check(*sides))
    return equations


def _check(left: list[tuple[str, str]], right: list[tuple[str, str]]) -> Equation:
    operands = [read_number(token.rstrip("%")) for kind, token in left if kind == "n"]
    # 25% may stand for 25 or for 0.25, on either side.
    scales = (1.0, 0.01) if any("%" in token for _, token in left + right) else (1.0,)
    values, results = ([_evaluate(side, scale) for scale in scales] for side in (left, right))
    # A result may be rounded to the decimals that it shows.
    decimals = right[0][1].partition(".")[2]
    slack = 0.5 * 0.1 ** len(decimals) if decimals.isdigit() else 1e-12
    agreements = [
        math.isclose(value, result, rel_tol=_TOLERANCE, abs_tol=slack)
        for value, result in itertools.product(values, results)
        if value is not None and result is not None
    ]
    if any(agreements):
        return Equation(operands, results[0], True)
    return Equation(operands, results[0], False if agreements and not _mixes_units(left) else None)


def _mixes_units(side: list[tuple[str, str]]) -> bool:
    """Return whether a sum, like `2 hours + 30 minutes`, may hide a conversion."""
    follows_number = (b for a, b in itertools.pairwise(side) if a[0] == "n")
    units = {token.strip().removesuffix("s") for kind, token in follows_number if kind == "w"}
    return len(units) > 1 and any(kind == "m" or token == "+" for kind, token in side)


def _evaluate(side: list[tuple[str, str]], percent: float) -> float | None:
    def spell(kind: str, token: str) -> str:
        if kind != "n":
            return _SPELLINGS.get(token, token)
        return repr(read_number(token.rstrip("%")) * (percent if token.endswith("%") else 1))

    source = " ".join(spell(kind, token) for kind, token in side if kind != "w")
    # A bracket may belong to the sentence around the equation.
    surplus = source.count("(") - source.count(")")
    source = source.replace("( ", "", surplus) if surplus >= 0 else "(" * -surplus + source
    try:
        value = _value(ast.parse(source, mode="eval").body)
    except (SyntaxError, ValueError, ArithmeticError):
        return None
    return value if math.isfinite(value) else None


def _value(node: ast.expr) -> float:
    match node:
        case ast.Constant(value=float(number)):
            return number
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_value(operand)
        case ast.BinOp(left=left, op=operation, right=right) if type(operation) in _OPERATIONS:
            return _OPERATIONS[type(operation)](_value(left), _value(right))
    raise ValueError("not arithmetic")
