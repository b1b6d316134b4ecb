"""f-Divergence Regularized RLHF: Two Tales of Sampling and Unified Analyses (ICML 2026).

By Wu, Shi, Yang and Shen. A reward r is learned online from duels between two replies. The policy
maximizes E[r] - D(pi, pi0) / eta, where D = sum pi0 f(pi / pi0) is any f-divergence from the
reference pi0. With h the inverse of f', and mu making each prompt's probabilities sum to 1:

    pi = pi0 h(eta r - mu)

The paper draws duels in two ways: from an optimistic policy, or in proportion to pi0 h'.

Read in this order:
    divergences.py  f' and h for each divergence
    objective.py    the policy above, and the search for mu
    samplers.py     how the next duel is chosen
    learner.py      the loop: draw, label, refit

The objective and the samplers `optimism` and `derivative` are the paper's. The linear reward and
its features, the form of the bonus, the solver and the sampler `information` are ours.
"""
