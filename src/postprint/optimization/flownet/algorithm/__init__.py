"""Deep Flow Networks (Candogan and Foussoul, ICML 2026).

The model predicts the cost of a decision x by solving a minimum-cost flow problem whose supplies
are a linear map of x:

    f(x) = min  c . flow    such that    out - in = A x + b at each node,  0 <= flow <= capacity

That cost is convex in x. It is also a linear program, so finding the best decision needs no
integer variable other than x.

Read in this order:
    network.py               the model
    flows.py                 its value and gradients, from one flow
    training.py              the fit
    minimize/formulation.py  the fitted model as a linear program

The model's form is the paper's. The structures, training and search are ours, as are the first
look at a table (`survey/`), the check of an optimum against the rows (`checking/`), what is
known but not chosen (`context/`), steps and dips (`nonconvex/`), learned limits (`goals/`),
wide tables (`couplings.py`), and the search within a budget of evaluations (`search/`).
"""
