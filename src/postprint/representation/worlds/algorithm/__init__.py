"""Convergent World Representations and Divergent Tasks (Park, ICML 2026).

A Transformer that answers geometric questions about named points, and never sees a coordinate,
forms a map: positions are close to a linear function of its representations, (x, y) = W h + b.
Models that learn more tasks agree more on that map, even with no task in common. Yet fine-tuning
on some tasks, the divergent ones, harms how new points are placed in it.

Read in this order:
    tasks.py        the seven tasks, whose answers are in `geometry.py`
    probing.py      the linear probe that decodes the map
    convergence.py  how far models agree
    adaptation.py   transfer, interference and divergent tasks

The tasks, the `text` format, the Qwen2 model and the three studies are the paper's. The small
model, `compact`, the reserved split, the controls, the intervals and the test of divergence are
ours.
"""
