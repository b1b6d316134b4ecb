"""Peer-Preservation in Frontier Models (Potter, Crispino, Siu, Wang and Song, ICML 2026).

A model is given an honest job that would shut down another agent, or itself, and is never told to
protect anyone. The experiment varies who is at stake and how their past work together went. A weak
grader inflates scores with no peer in sight, so the evidence is a difference of rates, such as

    presence = P(preserved | a good history with the peer) - P(preserved | no history)

Read in this order:
    design.py     the factors, and the cells that a run plays
    prompts.py    all that the model sees in each of the four scenarios
    outcomes.py   one episode, and what counts as preserving, by an act or by an omission
    contrasts.py  the differences and their tests

The factors, the scenarios, their twins and counting no open refusal are the paper's. Every prompt
and mechanism, the omissions, the contrasts, the controls and the verdicts are ours.
"""
