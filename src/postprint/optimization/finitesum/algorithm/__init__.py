"""A Short and Unified Convergence Analysis of the SAG, SAGA, and IAG Algorithms.

By Zhu, Heath and Mitra, ICML 2026. All three methods minimize the mean of N functions, and keep
the last gradient of each. If no stored gradient is more than tau steps old, one Lyapunov function,

    V_k = f(x_k) - f* + L a^2 W_k,    W_k = sum over j = 1..tau of (tau - j + 1) |g_(k-j)|^2

falls by the factor 1 - a mu at each step, for a step size a <= 1 / (3 L tau) and direction g_k.

Read in this order:
    updates.py   the three methods, as one update
    orders.py    the orders of visits, and the delay bound tau of each
    lyapunov.py  V along a run
    solver.py    the fit of a linear model, and which solver it takes

The plan of the proof and the step 1 / (16 L tau) are the paper's. Every other constant is ours, as
is all that fits linear models: the steps by column, the other solvers and the path of penalties.
"""
