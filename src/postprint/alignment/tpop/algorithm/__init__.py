"""T-POP: Test-Time Personalization with Online Preference Feedback (ICML 2026).

A frozen language model p is steered by a reward r, learned from one user's choices between two
replies. The two are written in step, as the arms of a dueling bandit. With g the gradient of r,
and V the sum of past (g(a) - g(b))(g(a) - g(b))' plus I, each takes its best candidate token v:

    exploit:  p(v) + omega r(y + v)
    explore:  the same + omega nu |g(y + v) - g(the exploiter's reply)|, in the norm of V^-1

The neural reward keeps only the diagonal of V.

Read in this order:
    decoding.py  the two arms, token by token
    rewards.py   the scores above, for both kinds of reward
    network.py   the paper's neural reward, its fit and its bonus
    linear.py    the same for the token reward

The neural reward and `score="paper"` are the paper's. The token reward, the default score (which
adds a scaled reward to log p) and the model as its own encoder are ours.
"""
