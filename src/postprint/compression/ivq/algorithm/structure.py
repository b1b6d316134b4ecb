"""The relations between codes, and the losses that hold codebooks to them.

A loss takes the composed codebooks, shape `(layers, 64, dim)`, so unused codes get gradient too.
"""

import torch
from torch import Tensor
from torch.nn import functional

from .indices import BITS, CODES

INVERSE = tuple(CODES - 1 - code for code in range(CODES))
REVERSE = tuple(int(f"{code:0{BITS}b}"[::-1], 2) for code in range(CODES))
INVERSE_REVERSE = tuple(INVERSE[code] for code in REVERSE)
DEFAULT_WEIGHTS = {"cosine": 0.01, "paper": 1.0, "none": 0.0}

_TEMPERATURE = 0.2


def paper_loss(codebooks: Tensor) -> Tensor:
    """Return the loss of the authors' code. Its negative term has no lower bound.

    It is `NCE(C_l, C_m)` over pairs of layers, where `NCE` is `_contrast`, plus in the first layer
    `-NCE(C, C[inverse]) + NCE(C, flip(C[reverse])) + NCE(C, C[inverse reverse])`.
    """
    first = codebooks[0]
    inverse, reverse, both = _relatives(first)
    terms = _contrast(first, torch.stack([inverse, reverse.flip(-1), both]))
    return _contrast_layers(codebooks).sum() - terms[0] + terms[1] + terms[2]


def cosine_loss(codebooks: Tensor) -> Tensor:
    """Return the same aims in bounded terms, which the vectors' lengths do not move."""
    return hierarchy_loss(codebooks) + relation_loss(codebooks)


def hierarchy_loss(codebooks: Tensor) -> Tensor:
    """Return how far a code's direction in one layer is from singling it out in the others."""
    centered = codebooks - codebooks.mean(dim=1, keepdim=True)
    pairs = _contrast_layers(functional.normalize(centered, dim=-1) / _TEMPERATURE**0.5)
    return pairs.sum() / max(len(pairs), 1)


def relation_loss(codebooks: Tensor) -> Tensor:
    """Return how far inverse codes are from opposite vectors, and reversed codes from mirrored."""
    units = functional.normalize(codebooks, dim=-1)
    mirrored = torch.unflatten(units, -1, (BITS, -1)).flip(-2).flatten(-2)
    inverse, reverse, both = _relatives(units)
    return 1 + (units * inverse + mirrored * (both - reverse)).sum(dim=-1).mean() / 3


def _relatives(codebooks: Tensor) -> tuple[Tensor, ...]:
    order = torch.tensor(INVERSE + REVERSE + INVERSE_REVERSE, device=codebooks.device)
    return codebooks.index_select(-2, order).chunk(3, dim=-2)


def _contrast_layers(codebooks: Tensor) -> Tensor:
    first, second = torch.triu_indices(len(codebooks), len(codebooks), 1).to(codebooks.device)
    return _contrast(codebooks.index_select(0, first), codebooks.index_select(0, second))


def _contrast(first: Tensor, second: Tensor) -> Tensor:
    """Return the mean of the cross-entropies by row and by column, for each pair of codebooks."""
    scores = first @ second.mT
    both_ways = scores.log_softmax(dim=-1) + scores.log_softmax(dim=-2)
    return -both_ways.diagonal(dim1=-2, dim2=-1).mean(dim=-1) / 2
