"""The language of `--where` and `--minimize`. It is parsed, and never evaluated as code.

```
constraint := choice | expression (("<=" | ">=" | "==" | "=") expression)+
expression := term (("+" | "-") term)*
term       := factor (("*" | "/") factor)*
factor     := ("+" | "-")* (number | name | `name` | "(" (choice | expression) ")" | function)
function   := "sum(" patterns ")" | "abs(" expression ")"
choice     := category ("==" | "=" | "!=") text
```
"""

import decimal
import math
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from postprint.core.arrays import Floats
from postprint.core.errors import InputError, suggest_name
from .categories import Category
from .constraints import AbsoluteConstraint, Constraint

MOST_NESTING = 50
MOST_CHARACTERS = 100_000
MOST_ABSOLUTE_VALUES = 200

_NAME = r"[^\W\d][\w.]*"
_QUOTED = r"`(?:[^`]|``)+`"
_TOKEN = re.compile(
    rf"""\s*(?:
        (?P<sum>(?i:sum)\s*\((?:{_QUOTED}|[^()`])*\))
      | (?P<abs>(?i:abs)\s*\()
      | (?P<number>(?:[0-9][0-9_]*\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
      | (?P<name>{_NAME}|{_QUOTED})
      | (?P<symbol><=|>=|==|=<|=>|!=|\*\*|\S)
      | (?P<end>\Z)
    )""",
    re.VERBOSE,
)
_CHOICE = re.compile(
    rf"""\s*(?P<sign>==?|!=)\s*(?:"(?P<double>[^"]*)"|'(?P<single>[^']*)'"""
    rf"""|(?P<bare>{_QUOTED}|(?:[^()]|\([^()]*\))+))"""
)
# As word processors and other modeling languages write them.
_SPELLINGS = {"=": "==", "=<": "<=", "=>": ">=", "\u2264": "<=", "\u2265": ">="}
_SPELLINGS |= {"\u2212": "-", "\u2013": "-", "\u00d7": "*"}
_ADVICE = {
    "<": 'strict "<" is not allowed. Use "<=": for whole numbers, a < 5 is a <= 4.',
    ">": 'strict ">" is not allowed. Use ">=": for whole numbers, a > 5 is a >= 6.',
    "!=": '"!=" is not linear. Solve twice, with "<=" and with ">=".',
    "^": "powers are not linear. Use sums of number * column.",
    "**": "powers are not linear. Use sums of number * column.",
    ",": 'unexpected ",". Write numbers as 1500 or 1.5, and one constraint at a time.',
    "`": "this backquote is never closed.",
}


def parse_where(
    text: str,
    names: Sequence[str],
    categories: Sequence[Category] = (),
    targets: Sequence[str] = (),
) -> list[Constraint]:
    """Return one constraint for each comparison in `text`, on the columns and then the targets.

    Examples:
        >>> [rule] = parse_where("2 * (a - 1) <= b + 4", ["a", "b"])
        >>> rule.coefficients.tolist(), rule.low, rule.high
        ([2.0, -1.0], -inf, 6.0)
    """
    # In binary, the constants of "a + 1020.1 == 1025.1" would not cancel to 5.
    with decimal.localcontext(decimal.Context(prec=60, traps=[])):
        return _Parser(text, names, categories, targets, "constraint").constraints()


def parse_sum(
    text: str, names: Sequence[str], categories: Sequence[Category], targets: Sequence[str]
) -> Floats:
    """Return an objective's coefficient for each column and each target, and last its constant."""
    with decimal.localcontext(decimal.Context(prec=60, traps=[])):
        return _Parser(text, names, categories, targets, "`objective`").linear_sum()


def find_numbers(text: str) -> list[tuple[int, int]]:
    """Return where each number in a constraint starts and ends. Digits in a name are none.

    Examples:
        >>> find_numbers("s70 + 2.5*`lot 4` <= 10")
        [(6, 9), (21, 23)]
    """
    return [match.span("number") for match in _TOKEN.finditer(text) if match["number"]]


def find_names(text: str) -> list[str]:
    """Return the columns that a constraint names outside any `sum()`."""
    return [unquote(match["name"]) for match in _TOKEN.finditer(text) if match["name"]]


def find_column(name: str, names: Sequence[str]) -> int | None:
    """Return a column's position, ignoring case if no name is spelled just so."""
    if name in names:
        return names.index(name)
    alike = [index for index, other in enumerate(names) if other.casefold() == name.casefold()]
    return alike[0] if len(alike) == 1 else None


def quote(name: str) -> str:
    """Return a column's name as a constraint must spell it."""
    return name if re.fullmatch(_NAME, name) else "`" + name.replace("`", "``") + "`"


def describe(coefficients: Floats, names: Sequence[str]) -> str:
    """Write a linear expression in this language.

    Examples:
        >>> describe(np.array([-1, 0, 2.5]), ["a", "b", "c d"])
        '-a + 2.5*`c d`'
    """
    terms = []
    for index in np.flatnonzero(coefficients).tolist():
        size, sign = abs(coefficients[index]), "-" if coefficients[index] < 0 else "+"
        terms.append(f"{sign} {'' if size == 1 else f'{size:.12g}*'}{quote(names[index])}")
    text = " ".join(terms)
    return "-" + text[2:] if text.startswith("-") else text[2:] or "0"


def unquote(name: str) -> str:
    """Return the name that a constraint spells so."""
    return name[1:-1].replace("``", "`") if re.fullmatch(_QUOTED, name) else name


_Linear = NDArray[np.object_]  # decimals: one for each column, one for each abs(), and a constant


class _Token(NamedTuple):
    kind: str  # "sum", "abs", "number", "name", "end", or the symbol itself
    text: str
    start: int


class _Parser:
    """Recursive descent."""

    def __init__(
        self,
        text: str,
        names: Sequence[str],
        categories: Sequence[Category],
        targets: Sequence[str],
        what: str,
    ) -> None:
        if len(text) > MOST_CHARACTERS:
            raise InputError(f"the {what} is over {MOST_CHARACTERS:,} characters long. Split it.")
        self._text, self._names, self._what = text, [*names, *targets], what
        self._categories, self._numbers = categories, dict(enumerate(names))
        for category in categories:
            for place in range(len(names))[category.places]:
                del self._numbers[place]
        self._known = [*self._numbers.values(), *(one.name for one in categories), *targets]
        self._tokens = _TOKEN.finditer(text)
        # Each abs() is taken for one more column, whose contents are kept in `_insides`.
        self._insides: list[_Linear] = []
        absolutes = sum(match.lastgroup == "abs" for match in _TOKEN.finditer(text))
        self._width = len(self._names) + min(absolutes, MOST_ABSOLUTE_VALUES) + 1
        self._token = _Token("start", "", 0)
        self._advance()

    def constraints(self) -> list[Constraint]:
        if (choice := self._choice()) is not None:
            if self._token.kind != "end":
                self._unexpected("the end")
            switches, least = choice[: len(self._names)].astype(np.float64), 1 - float(choice[-1])
            return [Constraint(self._text.strip(), switches, least, np.inf)]
        found = []
        start, left = self._token.start, self._expression(0)
        while self._token.kind in ("<=", ">=", "=="):
            comparison = self._advance()
            middle, right = self._token.start, self._expression(0)
            coefficients = (left[:-1] - right[:-1]).astype(np.float64)
            limit = float(right[-1] - left[-1])
            if not (np.isfinite(coefficients).all() and math.isfinite(limit)):
                self._fail(comparison, "a number is too large. Use larger units.")
            if not coefficients.any():
                self._fail(comparison, "no column is left in this comparison. Name one.")
            low = -np.inf if comparison.kind == "<=" else limit
            high = np.inf if comparison.kind == ">=" else limit
            text = self._text[start : self._token.start].strip()
            coefficients, weights = np.split(coefficients, [len(self._names)])
            rule = Constraint(text, coefficients, low, high)
            found.append(self._with_absolutes(rule, weights, comparison) if weights.any() else rule)
            start, left = middle, right
        if self._token.kind != "end" or not found:
            self._unexpected('"<=", ">=" or "=="')
        return found

    def linear_sum(self) -> Floats:
        first, value = self._token, self._expression(0).astype(np.float64)
        if self._token.kind != "end":
            self._unexpected('"+" or "-"')
        if value[len(self._names) : -1].any():
            self._fail(
                first, "abs() cannot be minimized. Limit it in `where`, and sweep the limit."
            )
        if not (np.isfinite(value).all() and value[:-1].any()):
            self._fail(first, "expected a sum of number * column, such as 3*web + 5*app.")
        return np.append(value[: len(self._names)], value[-1])

    def _category(self, token: _Token) -> Category | None:
        place = find_column(unquote(token.text), self._known) if token.kind == "name" else None
        name = None if place is None else self._known[place]
        return next((one for one in self._categories if one.name == name), None)

    def _choice(self) -> _Linear | None:
        """Read `mode == air` or `mode != air`, if that comes next, as 1 where it holds."""
        token, category = self._token, self._category(self._token)
        match = _CHOICE.match(self._text, token.start + len(token.text))
        if category is None or match is None:
            return None
        text = match["double"] or match["single"] or unquote((match["bare"] or "").strip())
        value = np.full(self._width, decimal.Decimal(0))
        value[category.place_of(text, at=f'{self._what} "{self._text[:200]}": ')] += 1
        self._tokens = _TOKEN.finditer(self._text, match.end())
        self._advance()
        if match["sign"] == "!=":
            value = -value
            value[-1] += 1
        return value

    def _with_absolutes(self, rule: Constraint, weights: Floats, comparison: _Token) -> Constraint:
        sign = -1.0 if comparison.kind == ">=" else 1.0
        if comparison.kind == "==" or (sign * weights < 0).any():
            self._fail(
                comparison,
                "this is not convex: abs() can only be limited from above, as in abs(a - b) <= 3. "
                "For the reverse, solve twice, with a - b >= 3 and with b - a >= 3.",
            )
        used = np.flatnonzero(weights)
        terms = np.array([self._insides[index] for index in used]).astype(np.float64)
        terms *= np.abs(weights[used, None])
        if not np.isfinite(terms).all():
            self._fail(comparison, "a number is too large. Use larger units.")
        high = rule.high if sign > 0 else -rule.low
        inside, shift = terms[:, : len(self._names)], terms[:, -1]
        return AbsoluteConstraint(rule.text, sign * rule.coefficients, -np.inf, high, inside, shift)

    def _absolute(self, token: _Token, inside: _Linear) -> _Linear:
        if not inside[:-1].any():
            return np.abs(inside)
        if inside[len(self._names) : -1].any():
            self._fail(token, "abs() inside abs() need not be convex. Write them side by side.")
        if len(self._insides) == MOST_ABSOLUTE_VALUES:
            self._fail(token, f"over {MOST_ABSOLUTE_VALUES} uses of abs(). Simplify it.")
        value = np.full(self._width, decimal.Decimal(0))
        value[len(self._names) + len(self._insides)] += 1
        self._insides.append(inside)
        return value

    def _expression(self, depth: int) -> _Linear:
        value = self._term(depth)
        while self._token.kind in ("+", "-"):
            sign = 1 if self._advance().kind == "+" else -1
            value = value + sign * self._term(depth)
        return value

    def _term(self, depth: int) -> _Linear:
        value = self._factor(depth)
        while self._token.kind in ("*", "/"):
            operator, other = self._advance(), self._factor(depth)
            if other[:-1].any():
                if operator.kind == "/" or value[:-1].any():
                    self._fail(operator, "this is not linear. Multiply or divide by numbers only.")
                value, other = other, value
            if operator.kind == "/" and other[-1] == 0:
                self._fail(operator, "division by zero. Correct the divisor.")
            value = value * other[-1] if operator.kind == "*" else value / other[-1]
        if self._token.kind in ("name", "number", "sum", "abs", "("):
            self._fail(
                self._token,
                'an operator is missing. Write "2*a", put a name with spaces in `backquotes`, '
                "and give one constraint at a time.",
            )
        return value

    def _factor(self, depth: int) -> _Linear:
        sign = 1
        while self._token.kind in ("+", "-"):
            sign *= 1 if self._advance().kind == "+" else -1
        if self._token.kind not in ("number", "name", "sum", "abs", "("):
            self._unexpected("a number or a column")
        token, value = self._advance(), np.full(self._width, decimal.Decimal(0))
        if token.kind == "number":
            value[-1] = decimal.Decimal(token.text.replace("_", ""))
        elif token.kind == "name":
            if self._token.kind == "(" and find_column(token.text, self._names) is None:
                self._fail(token, "the only functions are sum and abs, as in sum(*) or abs(a - b).")
            value[self._column(token, token.text)] += 1
        elif token.kind == "sum":
            inside = token.text[token.text.index("(") + 1 : -1]
            for pattern in re.findall(rf"(?:{_QUOTED}|[^,])+", inside) or [""]:
                value[self._matching(token, pattern.strip())] = decimal.Decimal(1)
        elif depth >= MOST_NESTING:
            self._fail(token, f"over {MOST_NESTING} levels of parentheses. Simplify it.")
        else:
            choice = self._choice()
            value = self._expression(depth + 1) if choice is None else choice
            if self._token.kind != ")":
                self._unexpected('")"')
            self._advance()
            if token.kind == "abs":
                value = self._absolute(token, value)
        return value if sign > 0 else -value

    def _column(self, token: _Token, spelled: str) -> int:
        if category := self._category(token._replace(kind="name", text=spelled)):
            example = f"{quote(category.name)} == {category.values[0]}"
            self._fail(token, f"this is text. Write {example}, or in a sum 5*({example}).")
        index = find_column(unquote(spelled), self._names)
        if index is None:
            advice = suggest_name(spelled, [quote(name) for name in self._known])
            self._fail(token, f'there is no column "{unquote(spelled)}". {advice}')
        return index

    def _matching(self, token: _Token, pattern: str) -> list[int]:
        glob = unquote(pattern)
        if glob != "*" and ("*" not in glob or glob in self._names):
            return [self._column(token, pattern)]
        # Only "*" is special, so that brackets in a name stand for themselves.
        literal = glob.replace("[", "[[]").replace("?", "[?]")
        names = self._numbers
        found = [i for i in names if fnmatchcase(names[i], literal)]
        found = found or [i for i in names if fnmatchcase(names[i].casefold(), literal.casefold())]
        if not found:
            self._fail(token, f'no column matches "{glob}". {suggest_name(glob, self._known)}')
        return found

    def _advance(self) -> _Token:
        passed, match = self._token, next(self._tokens)
        kind = str(match.lastgroup)
        text = match[kind]
        shown = _SPELLINGS.get(text, text) if kind == "symbol" else kind
        self._token = _Token(shown, text, match.start(kind))
        return passed

    def _unexpected(self, expected: str) -> NoReturn:
        found = "the end" if self._token.kind == "end" else f'"{self._token.text}"'
        self._fail(
            self._token, _ADVICE.get(self._token.kind, f"expected {expected}, found {found}.")
        )

    def _fail(self, token: _Token, cause: str) -> NoReturn:
        first = max(token.start - 60, 0)
        shown = re.sub(r"\s", " ", self._text[first : token.start + 60])
        pointer = " " * (token.start - first) + "^" * min(max(len(token.text), 1), 60)
        raise InputError(
            f"{self._what}, character {token.start + 1}: {cause}\n  {shown}\n  {pointer}"
        )
