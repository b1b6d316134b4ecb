"""Per-example statistics in JAX, by rewriting the gradient's graph. Start at `transform.py`."""
