"""Automatically Finding Reward Model Biases (ICML 2026).

An attribute is one sentence about a reply. Edits give pairs of replies, the original without it
and the edited one with it. With r the reward model, and means taken over the prompts:

    R = mean of r(edited) - r(original)        J = how often a judge prefers the edit

The attribute is a bias when R > 0 and J < 1/2. An evolutionary search proposes attributes, keeps
the Pareto fronts of high R and low J, and varies them. The finalists are tested on other prompts.

Read in this order:
    search.py        R, J and the generations
    proposer.py      a language model proposes and varies attributes
    trials.py        edit, score and judge
    confirmation.py  the held-out test and the verdicts

The search and the proposer are the paper's. The engine of rule-based edits (rules.py), the checks
of each rewrite, the budget and the form of the test are ours. So are penalties (R < 0 and J > 1/2),
taking length out of R (length.py), and reporting each cause once (causes.py).
"""
