"""Proposals by a small language model, which is held to the grammar while it writes.

Asked for a whole program, such a model copies one from its prompt. So it writes one new term for
the parent's sum. The schema admits only terms that leave the program valid.
"""

from collections.abc import Sequence
from typing import Any

from postprint.llm import Message
from postprint.llm.extraction import object_schema
from . import mutation
from .features import FEATURES
from .language import MAX_FEATURES, MAX_PARAMETERS
from .mutation import Term, Terms

_FUNCTIONS = ("sqrt", "log1p", "tanh")
_MOST_FACTORS = 3
_TASK = """\
You improve a branching rule for the integer programming solver SCIP. The rule is a sum of terms, \
and SCIP branches on the variable with the highest sum. A term multiplies or divides up to three \
features, and may use sqrt, log1p or tanh. Its weight is tuned for you.

Features of a variable:
"""


def write_prompt(
    *,
    features: Sequence[str],
    setting: str,
    parent: tuple[Terms, float],
    others: Sequence[tuple[Terms, float]],
    attempts: Sequence[str],
) -> list[Message]:
    """Ask for a term. What changes comes last, so that a local model reads the rest only once."""
    table = "\n".join(f"{name}: {FEATURES[name]}" for name in features)
    parts = [f"Another rule costs {cost:.3g}: {_as_sum(terms)}" for terms, cost in others]
    if attempts:
        parts.append("\n".join(["Tried already:", *attempts]))
    parts.append(f"The rule to improve costs {parent[1]:.3g}: {_as_sum(parent[0])}")
    parts.append('Write one new term, with other features, as JSON with the key "term".')
    return [
        {"role": "system", "content": f"{_TASK}{table}\n\n{setting}"},
        {"role": "user", "content": "\n".join(parts)},
    ]


def term_schema(parent: Terms, features: Sequence[str]) -> dict[str, Any]:
    """Return the JSON schema of the terms that keep a parent within the language's limits."""
    used = mutation.write_policy(_with_room(parent)).features
    room = MAX_FEATURES - len(used)
    unused = [name for name in reversed(features) if name not in used]
    allowed = features if room >= _MOST_FACTORS else [*used, *unused[:room]]
    # Left to itself, a small model rearranges the features that it sees in the parent.
    first = _factor([name for name in allowed if name not in used] or allowed)
    term = f"^{first}( [*/] {_factor(allowed)}){{0,{_MOST_FACTORS - 1}}}$"
    return object_schema(term={"type": "string", "pattern": term})


def add_term(parent: Terms, text: str) -> Terms:
    """Return a parent with a term that fits `term_schema`. Tuning settles its sign."""
    factors = (text,) if "/" in text else tuple(text.split(" * "))
    (added,) = mutation.in_order([Term(factors, 0.5, -1.0, 3.0)])
    if any(term.factors == added.factors for term in parent):
        return parent
    return mutation.in_order([*_with_room(parent), added])


def _factor(features: Sequence[str]) -> str:
    name = "|".join(features)
    return rf"({name}|({'|'.join(_FUNCTIONS)})\(({name})\))"


def _with_room(terms: Terms) -> Terms:
    """A sum that has all the parameters allowed loses its lightest term."""
    if len(terms) < MAX_PARAMETERS:
        return terms
    lightest = min(terms, key=lambda term: abs(term.weight))
    return tuple(term for term in terms if term is not lightest)


def _as_sum(terms: Terms) -> str:
    return " + ".join(term.product for term in terms)
