"""The proposer that needs no language model: weighted sums of products of features."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_lowercase

import numpy as np

from .formula import Formula
from .language import MAX_FEATURES, MAX_PARAMETERS

_GAIN, _CENTRALITY = "sqrt(pc_up * pc_down)", "centrality"
_MOST_FACTORS = 3


@dataclass(frozen=True)
class Term:
    """A tunable weight times the normalized product of some factors."""

    factors: tuple[str, ...]
    weight: float = 1.0
    low: float = 0.0
    high: float = 2.0

    @property
    def product(self) -> str:
        """The factors as a program writes them."""
        return " * ".join(self.factors)


Terms = tuple[Term, ...]

# The built-in policies as terms, in the order of their parameters.
BUILTIN_TERMS: dict[str, Terms] = {
    "start": (Term((_GAIN,)), Term((_CENTRALITY,))),
    "general": (
        Term((_GAIN,)),
        Term(("dual_weight", _CENTRALITY)),
        Term(("active_rows", _CENTRALITY), 0.5),
        Term((_CENTRALITY,), 0.5),
    ),
}


def write_policy(terms: Terms, origin: str = "mutation") -> Formula:
    """Return the policy that adds up some terms, with a parameter for each, in order."""
    lines, parts = [], []
    for name, term in zip(ascii_lowercase, terms, strict=False):
        lines.append(f"{name} = param({term.weight}, {term.low:g}, {term.high:g})")
        product = term.product
        parts.append(f"{name}*{product}" if product == _CENTRALITY else f"{name}*norm({product})")
    total = "\n    + ".join(parts)
    return Formula("\n".join([*lines, f"score = (\n    {total}\n)"]), origin)


def reweigh(terms: Terms, tuned: Formula) -> Terms:
    """Return the terms with the weights that tuning gave their policy."""
    weights = zip(terms, tuned.parameters.values(), strict=True)
    return tuple(dataclasses.replace(term, weight=weight) for term, weight in weights)


def start_with(features: Sequence[str]) -> Terms:
    """Return `start` plus the term `2*norm(F * centrality)` for each feature F."""
    added = tuple(Term((feature, _CENTRALITY), 2.0, 0.0, 4.0) for feature in features)
    return in_order(BUILTIN_TERMS["start"] + added)


def mutate(terms: Terms, features: Sequence[str], rng: np.random.Generator) -> Terms:
    """Add, drop, swap or multiply a term, within the limits of the language."""
    while True:
        edited = _edit(list(terms), features, rng)
        products = [tuple(sorted(term.factors)) for term in edited]
        used = {factor for product in products for factor in product} - {_GAIN}
        used |= {"pc_up", "pc_down"} if any(_GAIN in product for product in products) else set()
        if (
            0 < len(set(products)) == len(edited) <= MAX_PARAMETERS
            and max(map(len, products)) <= _MOST_FACTORS
            and len(used) <= MAX_FEATURES
            and set(products) != {tuple(sorted(term.factors)) for term in terms}
        ):
            return in_order(edited)


def _edit(terms: list[Term], features: Sequence[str], rng: np.random.Generator) -> list[Term]:
    index, feature = int(rng.integers(len(terms))), str(rng.choice(features))
    fresh = (feature, _CENTRALITY) if rng.random() < 0.5 else (feature,)
    match rng.choice(["add", "drop", "swap", "multiply"], p=[0.4, 0.15, 0.2, 0.25]):
        case "add":  # more of a feature is usually better, but not always
            terms.append(Term(fresh, 0.5) if rng.random() < 0.75 else Term(fresh, -0.5, -2.0, 0.0))
        case "drop":
            del terms[index]
        case "swap":
            terms[index] = dataclasses.replace(terms[index], factors=fresh)
        case _:
            factors = (*terms[index].factors, feature)
            terms[index] = dataclasses.replace(terms[index], factors=factors)
    return terms


def in_order(terms: Sequence[Term]) -> Terms:
    """Give the same sum the same tree, the built-in ones' included, so that duplicates show."""
    ranks = {_GAIN: 0, "dual_weight": 1, _CENTRALITY: 3}

    def key(factor: str) -> tuple[int, str]:
        return ranks.get(factor, 2), factor

    tidy = [dataclasses.replace(t, factors=tuple(sorted(t.factors, key=key))) for t in terms]
    return tuple(sorted(tidy, key=lambda term: [key(factor) for factor in term.factors]))
