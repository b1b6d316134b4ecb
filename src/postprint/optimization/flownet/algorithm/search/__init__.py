"""Choosing which plans to evaluate next, when each evaluation is expensive.

This is Bayesian optimization, and uses no flow network: with some dozens of rows, what counts is
knowing where the model is unsure, which a Gaussian process does and a fitted network does not.

Read in this order:
    space.py        the allowed plans, and how to draw them
    prior.py        the Gaussian process, which belief.py conditions on the evaluations
    acquisition.py  the plans that are most worth evaluating
    next_plans.py   a whole budget: the start, the test for noise, and the confirmation
"""
