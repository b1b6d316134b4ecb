"""Learning in Structured Stackelberg Games (Balcan, Fragkia and Harris, ICML 2026).

Each round a leader sees a context z and commits to a random strategy x. A follower of type h(z)
then responds, for one unknown h of a known class. The hypotheses that still fit the log are the
version space V, and V_j are those of them that expect type j at z. The least total regret that a
learner can promise is the Stackelberg-Littlestone dimension,

    SL(V) = max_z  min_x  max_j  regret(x, j) + SL(V_j)

and the rule SSOA reaches it by playing that x.

Read in this order:
    sl_dimension.py   the recursion above, over the sets of version_space.py
    rules.py          SSOA and the other rules, online and from a sample
    search.py         the inner min-max over strategies, solved exactly
    margin.py         from that strategy to one that rests on no tie

The model, SL, SSOA, minimax and the SN dimension are the paper's. The search, the margin, the rules
halving, myopic, guarded, posterior and probe, rosters, logs without types or with errors, and the
exact condition in SG are ours.
"""
