"""Per-example Gradients: a New Frontier for Understanding and Improving Optimizers (ICML 2026).

The sum over the batch is a gradient's last step, so an element-wise f can go just before it. A
dense layer's gradient for example i is the outer product of its input s_i and the gradient r_i at
its output. If f(ab) = f(a) f(b), as for the square and the sign, one more matrix product suffices:

    sum_i f(s_i r_i') = f(S)' f(R)

Read in this order:
    jax/rules.py       that product, and the four rules for other layers
    jax/transform.py   how the gradient's graph is cut before each sum
    estimators.py      the variance, the noise scale and the optimizers' second moments
    torch/tracking.py  the same statistics from hooks, once a probe has found the examples

The factored product, the token level and the three places for the sign are the paper's. The
rewrite, the other rules, the PyTorch half and the optimizers' formulas are ours.
"""
