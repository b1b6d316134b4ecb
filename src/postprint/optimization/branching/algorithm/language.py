"""The policy language: from text to a flat list of arithmetic steps.

Python's `ast` module only reads the text. Each node is held against an allow-list and turned into
a step of our own, so no part of a program ever runs as Python.
"""

import ast
import enum
import warnings
from dataclasses import dataclass
from typing import NamedTuple

from postprint.core.errors import InputError, suggest_name
from .features import FEATURES

MAX_CHARACTERS, MAX_NODES, MAX_FEATURES, MAX_PARAMETERS, MAX_EXPONENT = 4000, 300, 10, 8, 4
# Parameter values do not count as characters, or tuning could push a program over the limit.
_ROOM_FOR_VALUES = 25 * MAX_PARAMETERS
_LARGEST_NUMBER = 1e100


class Operation(enum.IntEnum):
    """What a step does. The first three are leaves."""

    FEATURE, PARAMETER, NUMBER = range(3)
    ADD, SUBTRACT, MULTIPLY, DIVIDE, POWER, NEGATE = range(3, 9)
    LESS, AT_MOST, GREATER, AT_LEAST, EQUAL, UNEQUAL = range(9, 15)
    ABS, SQRT, LOG1P, EXP, TANH, MIN, MAX, WHERE, MEAN, NORM = range(15, 25)


# Each function's number of arguments.
FUNCTIONS = {
    "abs": 1, "sqrt": 1, "log1p": 1, "exp": 1, "tanh": 1,
    "min": 2, "max": 2, "where": 3, "mean": 1, "norm": 1,
}  # fmt: skip
_OPERATORS: dict[type[ast.AST], Operation] = {
    ast.Add: Operation.ADD,
    ast.Sub: Operation.SUBTRACT,
    ast.Mult: Operation.MULTIPLY,
    ast.Div: Operation.DIVIDE,
    ast.Lt: Operation.LESS,
    ast.LtE: Operation.AT_MOST,
    ast.Gt: Operation.GREATER,
    ast.GtE: Operation.AT_LEAST,
    ast.Eq: Operation.EQUAL,
    ast.NotEq: Operation.UNEQUAL,
}
_ASSIGN = "Write each line as name = expression."
_ARITHMETIC = "Use numbers, features, + - * / **, comparisons and the functions."
_REFUSALS: dict[type[ast.AST], tuple[str, str]] = {
    ast.Import: ("an import", "The features and functions need none."),
    ast.ImportFrom: ("an import", "The features and functions need none."),
    ast.AugAssign: ("an assignment such as +=", "Write x = x + y."),
    ast.Attribute: ("an attribute", "Call functions by their bare names, such as sqrt(x)."),
    ast.Subscript: ("a subscript", "A feature stands for all candidates at once."),
    ast.Lambda: ("a lambda", _ARITHMETIC),
    ast.IfExp: ("if ... else", "Write where(condition, a, b)."),
    ast.BoolOp: ("and/or", "Multiply or add comparisons, which are 0 or 1."),
    ast.JoinedStr: ("a string", _ARITHMETIC),
}


class PolicyError(InputError):
    """A text is not a policy.

    Attributes:
        line: The line at fault, counted from 1.
        reason: The cause and the remedy.
    """

    def __init__(self, line: int, reason: str) -> None:
        super().__init__(line, reason)
        self.line, self.reason = line, reason

    def __str__(self) -> str:
        return f"line {self.line}: {self.reason}"


class Step(NamedTuple):
    """An operation on earlier steps. A leaf has its number or its index in `constant`."""

    operation: Operation
    operands: tuple[int, ...] = ()
    constant: float = 0.0


@dataclass(frozen=True)
class Parameter:
    """A tunable number. `span` is where its value stands in the text, as UTF-8 offsets."""

    name: str
    value: float
    low: float
    high: float
    span: tuple[int, int]


@dataclass(frozen=True)
class Program:
    """A parsed policy. The last step is the score.

    Names, comments, unused lines and parameter values leave no trace in `steps`, so two programs
    with equal steps are the same skeleton.
    """

    steps: tuple[Step, ...]
    parameters: tuple[Parameter, ...]
    features: tuple[str, ...]


def parse_program(text: str) -> Program:
    """Return the program in a text whose lines end in a line feed, or raise a `PolicyError`."""
    _check_length(text, allowance=_ROOM_FOR_VALUES)
    tree, reader = _read_tree(text), _Reader(text)
    for statement in tree.body:
        reader.assign(statement)
    allowance = sum(end - start for start, end in (each.span for each in reader.parameters))
    _check_length(text, allowance=allowance)
    if "score" not in reader.names:
        last_line = text.rstrip().count("\n") + 1
        raise PolicyError(last_line, "nothing is assigned to score. End with score = expression.")
    return reader.finish()


def _check_length(text: str, *, allowance: int) -> None:
    if len(text) > MAX_CHARACTERS + allowance:
        raise PolicyError(
            text.count("\n", 0, MAX_CHARACTERS) + 1,
            f"the program passes the limit of {MAX_CHARACTERS:,} characters. Shorten it.",
        )


def _read_tree(text: str) -> ast.Module:
    for number, line in enumerate(text.split("\n"), start=1):
        if any(character == "\0" or "\ud800" <= character <= "\udfff" for character in line):
            raise PolicyError(number, "this is not text. Save the program as UTF-8.")
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text)
    except SyntaxError as error:
        number = min(max(error.lineno or 1, 1), text.count("\n") + 1)
        raise PolicyError(number, f"{error.msg.rstrip('.')}. {_ASSIGN}") from None
    except (RecursionError, MemoryError, ValueError):  # how Python's parser gives up
        lines = text.split("\n")
        longest = lines.index(max(lines, key=len)) + 1
        raise PolicyError(longest, "the expression is nested too deeply. Simplify it.") from None


class _Reader:
    """Turns statements into steps, sharing those that are written more than once."""

    def __init__(self, text: str) -> None:
        self.names: dict[str, int] = {}
        self.parameters: list[Parameter] = []
        self._lines = text.encode().split(b"\n")
        self._steps: dict[Step, int] = {}
        self._features: set[str] = set()
        self._nodes = 0

    def assign(self, node: ast.stmt) -> None:
        if not isinstance(node, ast.Assign):
            raise _refusal(node, "this kind of statement", _ASSIGN)
        target = node.targets[0]
        if len(node.targets) > 1 or not isinstance(target, ast.Name):
            raise _refusal(target, "assigning to anything but one name", _ASSIGN)
        name = target.id
        taken = {*FEATURES, *FUNCTIONS, "param", *(each.name for each in self.parameters)}
        if name in taken:
            raise PolicyError(
                node.lineno,
                f'"{name}" is already a feature, a function or a parameter. Choose another name.',
            )
        if isinstance(node.value, ast.Call) and _called_name(node.value) == "param":
            self.names[name] = self._parameter(name, node.value)
        else:
            self.names[name] = self._expression(node.value)

    def finish(self) -> Program:
        """Keep the steps that the score depends on, in an order set by its tree alone."""
        written = list(self._steps)
        kept: dict[int, int] = {}
        steps: list[Step] = []
        parameters: list[Parameter] = []

        def keep(index: int) -> int:
            if index not in kept:
                operation, operands, constant = written[index]
                if operation == Operation.PARAMETER:
                    parameters.append(self.parameters[int(constant)])
                    constant = len(parameters) - 1
                steps.append(Step(operation, tuple(map(keep, operands)), constant))
                kept[index] = len(steps) - 1
            return kept[index]

        keep(self.names["score"])
        used = {step.constant for step in steps if step.operation == Operation.FEATURE}
        features = tuple(name for index, name in enumerate(FEATURES) if index in used)
        return Program(tuple(steps), tuple(parameters), features)

    def _add(self, operation: Operation, *operands: int, constant: float = 0.0) -> int:
        return self._steps.setdefault(Step(operation, operands, constant), len(self._steps))

    def _expression(self, node: ast.expr) -> int:
        self._nodes += 1
        if self._nodes > MAX_NODES:
            reason = f"the program passes the limit of {MAX_NODES} tree nodes. Shorten it."
            raise PolicyError(node.lineno, reason)
        if (number := _literal(node)) is not None:
            return self._add(Operation.NUMBER, constant=number)
        match node:
            case ast.Name():
                return self._name(node)
            case ast.UnaryOp(op=ast.UAdd()):
                return self._expression(node.operand)
            case ast.UnaryOp(op=ast.USub()):
                return self._add(Operation.NEGATE, self._expression(node.operand))
            case ast.BinOp(op=ast.Pow()):
                exponent = _exponent(node.right)
                return self._add(Operation.POWER, self._expression(node.left), constant=exponent)
            case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]) if (
                type(operator) in _OPERATORS
            ):
                operands = self._expression(left), self._expression(right)
                return self._add(_OPERATORS[type(operator)], *operands)
            case ast.Compare(ops=[_, _, *_]):
                raise _refusal(node, "a chain of comparisons", "Write (a < b) * (b < c).")
            case ast.Call():
                operation = _function(node)
                return self._add(operation, *map(self._expression, node.args))
            case ast.Constant(value=str() | bytes()):
                raise _refusal(node, "a string", _ARITHMETIC)
        raise _refusal(node, "this operator or expression", _ARITHMETIC)

    def _name(self, node: ast.Name) -> int:
        if node.id in self.names:
            return self.names[node.id]
        if node.id not in FEATURES:
            hint = suggest_name(node.id, [*FEATURES, *self.names])
            raise PolicyError(node.lineno, f'unknown name "{node.id[:40]}". {hint}')
        self._features.add(node.id)
        if len(self._features) > MAX_FEATURES:
            reason = f"the program passes the limit of {MAX_FEATURES} features. Use fewer."
            raise PolicyError(node.lineno, reason)
        return self._add(Operation.FEATURE, constant=list(FEATURES).index(node.id))

    def _parameter(self, name: str, node: ast.Call) -> int:
        numbers = [number for number in map(_literal, node.args) if number is not None]
        if node.keywords or not len(numbers) == len(node.args) == 3:
            reason = "param takes three numbers. Write name = param(value, low, high)."
            raise PolicyError(node.lineno, reason)
        value, low, high = numbers
        if not (low <= value <= high and low < high):
            raise PolicyError(
                node.lineno,
                f"param({value:g}, {low:g}, {high:g}) needs low < high, with the value between "
                "them. Write param(value, low, high).",
            )
        if len(self.parameters) == MAX_PARAMETERS:
            reason = f"the program passes the limit of {MAX_PARAMETERS} parameters. Use fewer."
            raise PolicyError(node.lineno, reason)
        first = node.args[0]
        start = self._offset(first.lineno, first.col_offset)
        end = self._offset(first.end_lineno or 0, first.end_col_offset or 0)
        self.parameters.append(Parameter(name, value, low, high, (start, end)))
        return self._add(Operation.PARAMETER, constant=len(self.parameters) - 1)

    def _offset(self, line: int, column: int) -> int:
        return sum(len(earlier) + 1 for earlier in self._lines[: line - 1]) + column


def _literal(node: ast.expr) -> float | None:
    """Return the value of a number with at most one sign, and `None` for anything else."""
    sign = 1
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub | ast.UAdd):
        sign, node = (-1 if isinstance(node.op, ast.USub) else 1), node.operand
    value = node.value if isinstance(node, ast.Constant) else None
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    if value > _LARGEST_NUMBER:
        raise PolicyError(node.lineno, f"a number is above {_LARGEST_NUMBER:g}. Use a smaller one.")
    return float(sign * value)


def _exponent(node: ast.expr) -> float:
    exponent = _literal(node)
    if exponent is None or abs(exponent) > MAX_EXPONENT:
        raise PolicyError(
            node.lineno,
            f"an exponent must be a plain number from -{MAX_EXPONENT} to {MAX_EXPONENT}. "
            "Write it as in x ** 0.5.",
        )
    return exponent


def _called_name(node: ast.Call) -> str | None:
    return node.func.id if isinstance(node.func, ast.Name) else None


def _function(node: ast.Call) -> Operation:
    name = _called_name(node)
    if name is None:
        raise _refusal(node.func, "calling anything but a function", _ARITHMETIC)
    if name == "param":
        reason = "param needs a line of its own. Write name = param(value, low, high)."
        raise PolicyError(node.lineno, reason)
    if name not in FUNCTIONS:
        hint = suggest_name(name, FUNCTIONS)
        raise PolicyError(node.lineno, f'unknown function "{name[:40]}". {hint}')
    if node.keywords or len(node.args) != FUNCTIONS[name]:
        usage = f"{name}({', '.join('xyz'[: FUNCTIONS[name]])})"
        raise PolicyError(node.lineno, f"wrong arguments for {name}. Write {usage}.")
    return Operation[name.upper()]


def _refusal(node: ast.stmt | ast.expr, what: str, remedy: str) -> PolicyError:
    what, remedy = _REFUSALS.get(type(node), (what, remedy))
    return PolicyError(node.lineno, f"{what} is not allowed. {remedy}")
