"""DiFA: Inference-Time Forward-Process Alignment for Diffusion Models (Li and Zeng, ICML 2026).

At each step the network predicts the clean sample p from a x0 + s eps. Its earlier predictions,
aligned to p, form a consensus c. With r the part of p - c that is orthogonal to p, G a blur and
l the log signal-to-noise ratio, the solver is given

    p + strength s / (a + s) (G r + (1 - sigmoid(l)) (r - G r))

Read in this order:
    guidance.py   the consensus and that correction
    refiner.py    the shortest use of it, in a sampler of one's own
    schedules.py  a, s and p under each diffusers scheduler
    wrapping.py   the correction inside a scheduler's step

The consensus and the correction follow the authors' code. The gain s / (a + s) beyond flow paths,
the structural weight's form, the schedulers and the scores (distances.py) are ours.
"""
