"""OSCS: Online Selection with Provable FAR Control for LLM Safety (Hu et al., ICML 2026).

Traffic is a mixture f of benign items, whose scores have the density f0, and of attacks. The
lowest scores are taken to be all benign, which gives the benign share pi. An item's risk of being
an attack is then r = 1 - pi f0(score) / f(score). It is accepted if the mean risk of the accepted
items, which estimates the false-acceptance rate (FAR), stays within the target:

    (sum of accepted risks + r) / (number accepted + 1) <= alpha

Read in this order:
    decision_rule.py  the risk, and the rule
    estimators.py     what is kept of the benign scores, of known attacks and of the traffic
    status.py         attacks or drift, and whether the target is assured

The rule and the density estimator are the paper's. The rank estimator is ours, and so is all that
comes with it: the barrier, the ceiling, restarts when the traffic changes, the allowance for drift,
and known attacks.
"""
