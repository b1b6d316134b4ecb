"""CGTFra (ICML 2026).

The paper is "Robust Inter-Series Dependency Modeling for Time Series Forecasting via
Information-Theoretic Alignment". It adds three parts to a Transformer whose tokens are whole
series. Frequency masking and resampling (FMR) adds each series' cycles to its token. Dynamic graph
learning (DGL) replaces the feed-forward network by hops along a learned adjacency A. Consistency
alignment (CAL) makes attention and A agree on which series reads which:

    loss = forecast error + align_weight * KL(attention || A).

Read in this order:
    parts.py     the three parts
    network.py   the iTransformer backbone that holds them
    training.py  the loss, and the fit
    graphs.py    the learned graph, and each series' influence

The parts and their purposes are the paper's. Their equations are ours, as are the training recipe,
the handling of gaps, the intervals and influence.
"""
