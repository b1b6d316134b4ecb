"""IVQ (Zuo et al., ICML 2026).

The paper is "IVQ: Structured and Lightweight Vector Quantization via Binary Hierarchical
Composition Inspired by IChing". A layer's 64 codes are not stored but composed. With digits of b
bits, a vector is cut into 6 / b blocks, which share one table T of 2^b vectors:

    code(d_1 ... d_n) = [T[d_1], ..., T[d_n]],    d_i = argmin_d |x_i - T[d]|.

So a rare code still learns from the codes that share its digits. A structure loss ties related
codes together.

Read in this order:
    codebooks.py  a table, its composed codes and the search
    stack.py      residual layers of tables, and their losses
    structure.py  the relations between codes, and the structure losses
    layers.py     the torch modules that users call

The codes, the relations and `structure="paper"` follow the authors' code. The default structure
loss and the tables' own loss are ours, as is the codec: `network.py` and the other files.
"""
