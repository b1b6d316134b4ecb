"""TUR-DPO: Topology- and Uncertainty-Aware Direct Preference Optimization (ICML 2026).

Each reply gets graphs of its reasoning. They give a reward r, from its semantics and topology, and
an uncertainty u. The reward shifts each pair's DPO loss, and the uncertainty weights it. With D
for the chosen reply less the rejected one:

    L = -w log sigmoid(beta D[log pi - log pi_ref] + s gamma D r)
    w = clip(tau_w / (1 + mean u), w_min, 1)

Read in this order:
    graphs.py       steps, and which supports which
    signals.py      from graphs to semantics, topology and uncertainty
    calibration.py  from those to r, the offset and w
    loss.py         L

The signals, the weights and the loss with s = +1 are the paper's. The default s = -1, the rules
that find a graph (rules.py) and the fit of the reward's slopes are ours.
"""
