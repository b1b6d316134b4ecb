from itertools import combinations

import numpy as np
import pytest
import torch
from scipy.special import logsumexp

from postprint.compression.ivq import ResidualIVQ
from postprint.compression.ivq.algorithm import structure
from postprint.compression.ivq.algorithm.structure import INVERSE, INVERSE_REVERSE, REVERSE

REV = [sum((code >> bit & 1) << (5 - bit) for bit in range(6)) for code in range(64)]


def nce(first, second):
    scores = np.array([[a @ b for b in second] for a in first])
    return np.mean([logsumexp(m[i]) - m[i, i] for m in (scores, scores.T) for i in range(64)])


def cosine(a, b):
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)


def paper_by_loops(books):
    first = books[0]
    return (
        sum(nce(a, b) for a, b in combinations(books, 2))
        - nce(first, [first[63 - i] for i in range(64)])
        + nce(first, [first[REV[i]][::-1] for i in range(64)])
        + nce(first, [first[63 - REV[i]] for i in range(64)])
    )


def cosine_by_loops(books):
    units = [[row / np.linalg.norm(row) / 0.2**0.5 for row in b - b.mean(axis=0)] for b in books]
    terms = []
    for book in books:
        for i, row in enumerate(book):
            mirrored = np.concatenate(np.split(row, 6)[::-1])
            terms += [1 + cosine(row, book[63 - i]), 1 - cosine(mirrored, book[REV[i]])]
            terms += [1 + cosine(mirrored, book[63 - REV[i]])]
    return np.mean([nce(a, b) for a, b in combinations(units, 2)] or 0) + np.mean(terms)


def test_the_relations_are_commuting_involutions():
    for code in range(64):
        assert INVERSE[INVERSE[code]] == REVERSE[REVERSE[code]] == code
        assert INVERSE[REVERSE[code]] == REVERSE[INVERSE[code]] == INVERSE_REVERSE[code]
    assert sum(REVERSE[code] == code for code in range(64)) == 8


@pytest.mark.parametrize("layers", [1, 4])
@pytest.mark.parametrize(
    ("name", "weight", "oracle"), [("paper", 1, paper_by_loops), ("cosine", 0.01, cosine_by_loops)]
)
def test_a_structure_loss_matches_plain_loops_and_is_spread_evenly(name, weight, oracle, layers):
    layer = ResidualIVQ(12, layers, variant="hierarchical", structure=name).double()
    plain = ResidualIVQ(12, layers, variant="hierarchical", structure="none").double()
    x = torch.randn(300, 12).double()
    losses = layer(x)[2]
    plain.load_state_dict(layer.state_dict())
    expected = weight * oracle(layer.codebooks.detach().numpy()) / layers
    np.testing.assert_allclose((losses - plain(x)[2]).detach(), [expected] * layers, rtol=1e-9)


def test_opposite_vectors_satisfy_every_relation():
    layer = ResidualIVQ(24)
    with torch.no_grad():
        assert structure.relation_loss(layer.codebooks) > 0.1
        for vectors in layer.parameters():
            vectors[1] = -vectors[0]
        assert abs(structure.relation_loss(layer.codebooks)) < 1e-6
