"""CGTFra (ICML 2026).

The paper is "Robust Inter-Series Dependency Modeling for Time Series Forecasting via
Information-Theoretic Alignment". It adds three parts to a Transformer whose tokens are whole
series. Frequency masking and resampling (FMR) makes a token of each one's cycles. Dynamic graph
learning (DGL) replaces the feed-forward network by hops along a learned adjacency A. Consistency
alignment (CAL) makes attention and A agree on which series reads which:

    loss = forecast error + align_weight * KL(attention || A).

Read in this order:
    parts.py     the three parts
    network.py   the iTransformer backbone that holds them
    training.py  the loss, and the fit
    blending.py  how the default weighs the network against simpler models

The parts and their purposes are the paper's, and FMR follows later code from the same account. The
other equations are ours, as are the training recipe, the other models and their blend, seasons,
covariates, the intervals and influence.
"""
