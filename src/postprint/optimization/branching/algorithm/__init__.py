"""LLM4Branch (Hou, Li, Zhang, Li and You, ICML 2026).

Large Language Model for Discovering Efficient Branching Policies of Integer Programs. A policy is a
short program that scores each fractional variable, and the solver branches on the highest score.
A language model rewrites the program's skeleton s, and Bayesian optimization tunes its parameters
w, both on the solver's own feedback:

    minimize over s and w:  mean over problems of log(nodes(s, w) + 10)

Read in this order:
    evolution.py   the loop: propose a skeleton, filter it, tune it and rank it
    prompting.py   what the language model is told
    tuning.py      the search over parameters
    evaluation.py  the cost of a policy

The loop is the paper's. The policy language and its backends, mutation as a second proposer, the
edits that small models write, the details of tuning and selection, the race among SCIP's settings
in `racing.py`, and the verdict in `comparison.py` are ours.
"""
