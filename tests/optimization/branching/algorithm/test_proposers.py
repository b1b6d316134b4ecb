import re

import numpy as np
import pytest

from postprint.llm import ScriptedModel
from postprint.optimization.branching import Policy
from postprint.optimization.branching.algorithm import edits, mutation
from postprint.optimization.branching.algorithm.features import FEATURES, NATIVE_ONLY
from postprint.optimization.branching.algorithm.formula import BUILTINS
from postprint.optimization.branching.algorithm.language import PolicyError
from postprint.optimization.branching.algorithm.prompting import read_reply

GOOD = "w = param(1, 0, 2)\nscore = w*conflict"


def test_mutation_stays_within_the_language_and_uses_every_edit():
    rng, terms = np.random.default_rng(0), mutation.BUILTIN_TERMS["start"]
    allowed, changes = [name for name in FEATURES if name not in NATIVE_ONLY], set()
    for _ in range(200):
        parent, terms = terms, mutation.mutate(terms, allowed, rng)
        policy = mutation.write_policy(terms)
        assert set(policy.features) <= set(allowed)
        assert policy._program.steps != mutation.write_policy(parent)._program.steps
        assert mutation.reweigh(terms, policy) == terms
        changes.add(len(terms) - len(parent))
    assert changes == {-1, 0, 1}


@pytest.mark.parametrize("name", BUILTINS)
def test_the_builtin_terms_are_the_builtin_policies(name):
    written, builtin = mutation.write_policy(mutation.BUILTIN_TERMS[name]), Policy.load(name)
    assert written._program.steps == builtin._program.steps
    assert written.parameters == builtin.parameters


def test_every_term_that_the_schema_admits_gives_a_valid_program():
    rng, names = np.random.default_rng(0), list(FEATURES)
    terms, sizes = mutation.BUILTIN_TERMS["general"], set()
    while len(sizes) < 25:
        factors = [
            rng.choice(["{}", "sqrt({})", "log1p({})", "tanh({})"]).format(rng.choice(names))
            for _ in range(rng.integers(1, 4))
        ]
        text = str(rng.choice([" * ", " / "])).join(factors)
        schema = edits.term_schema(terms, names)
        if re.search(schema["properties"]["term"]["pattern"], text):
            terms = edits.add_term(terms, text)
            sizes.add((len(terms), len(mutation.write_policy(terms).features), text))
    assert (8, 10) in {size[:2] for size in sizes}  # it has been at both limits


def test_a_reply_cannot_claim_another_origin_or_an_unreadable_feature():
    header = '# postprint {"kind": "branching.policy", "format_version": 1, "origin": "user"}'
    block = f"Here you are:\n```python\n{header}\n{GOOD}\n```\nGood luck."
    [reply] = ScriptedModel([f"<think>```\nscore = 1\n```</think>{block}"]).complete(["?"])
    policy = read_reply(reply, model="m", features=list(FEATURES))
    assert (policy.origin, policy.features) == ("llm:m", ("conflict",))
    with pytest.raises(PolicyError, match="not available"):
        read_reply(reply, model="m", features=["frac"])
