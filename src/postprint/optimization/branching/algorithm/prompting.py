"""What a language model is told, and how its reply is read."""

import re
import statistics
import textwrap
from collections.abc import Sequence

from postprint.llm import Completion, Message
from . import language
from .evaluation import Instance
from .features import FEATURES
from .formula import Formula
from .language import PolicyError

_AIMS = {"nodes": "nodes", "time": "CPU seconds", "gap": "relative gap at the time limit"}
_FENCED = re.compile(r"```[^\n`]*\n(.*?)```", re.DOTALL)
_GRAMMAR = f"""\
You design branching rules for the integer programming solver SCIP. A rule is a short program that
scores every fractional variable at a node. SCIP branches on the highest score.

A program looks like Python, but allows only:
- lines of the form `name = expression`, of which the last assigns `score`;
- `name = param(value, low, high)`: a number that an optimizer will tune within those bounds;
- numbers, the features below, + - * /, and comparisons, which give 0 or 1;
- ** with a plain number from -{language.MAX_EXPONENT} to {language.MAX_EXPONENT} as the exponent;
- abs(x), sqrt(x), log1p(x), exp(x), tanh(x), min(x, y), max(x, y), where(condition, x, y);
- mean(x) over the candidates, and norm(x), which scales x to [0, 1] over the candidates.
sqrt and log1p take the absolute value, and x/0 is 0. There are no imports, loops, if, def, strings,
attributes or subscripts. Use at most {language.MAX_FEATURES} features and \
{language.MAX_PARAMETERS} parameters. Features are raw, so scale them with norm.

Features:
"""


def write_prompt(
    *,
    features: Sequence[str],
    instances: Sequence[Instance],
    objective: str,
    parent: tuple[Formula, float],
    others: Sequence[tuple[Formula, float]],
    errors: Sequence[str],
) -> list[Message]:
    """Ask for a rewrite of `parent`. Of the user's problems, only the sizes are given away."""
    table = "\n".join(f"- {name}: {FEATURES[name]}" for name in features)
    parts = [
        describe_problems(instances, objective),
        *(_show("Another program", *other) for other in others),
        _show("The program to improve", *parent),
    ]
    if errors:
        parts.append("Avoid these recent faults:\n" + "\n".join(f"- {each}" for each in errors))
    parts.append(
        "Write a better program with a different formula: add, drop or combine terms. Other "
        "parameter values alone do not count. Reply with the whole program in one code block."
    )
    return [
        {"role": "system", "content": _GRAMMAR + table},
        {"role": "user", "content": "\n\n".join(parts)},
    ]


def describe_problems(instances: Sequence[Instance], objective: str) -> str:
    """Return the problems' median sizes, and what a cost means."""
    sizes = {
        name: round(statistics.median(each.sizes[name] for each in instances))
        for name in instances[0].sizes
    }
    return (
        "A typical problem has {variables} variables ({binary} binary, {integer} general integer) "
        "and {constraints} constraints. ".format(**sizes)
        + f"A program's cost is its typical {_AIMS[objective]} on these problems. Lower is better."
    )


def ask_for_repair(prompt: Sequence[Message], reply: Completion, error: str) -> list[Message]:
    """Continue the conversation with the parser's message."""
    request = f"That is not valid: {error}\nReply with the whole program, in one code block."
    return [
        *prompt,
        {"role": "assistant", "content": reply.text[-2 * language.MAX_CHARACTERS :] or "(empty)"},
        {"role": "user", "content": request},
    ]


def read_reply(reply: Completion, *, model: str, features: Sequence[str]) -> Formula:
    """Return the last program in a reply, or raise a `PolicyError`."""
    if not reply.complete:  # what is left of a program can be valid, and mean something else
        raise PolicyError(
            1, f"the reply was cut off or empty ({reply.finish_reason}). Keep it short."
        )
    blocks = _FENCED.findall(reply.text)
    text = next((each for each in reversed(blocks) if "score" in each), reply.text)
    # Not `Policy.parse`, which would let a header in the reply claim another origin.
    policy = Formula(textwrap.dedent(text).strip(), f"llm:{model}")
    if lacking := [name for name in policy.features if name not in features]:
        raise PolicyError(1, f'the feature "{lacking[0]}" is not available. Use those listed.')
    return policy


def _show(title: str, policy: Formula, cost: float) -> str:
    return f"{title} (cost {cost:.4g}):\n```\n{policy.text}\n```"
