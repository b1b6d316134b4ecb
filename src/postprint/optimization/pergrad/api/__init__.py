"""The work of each verb, on a model of either framework. `jax.py` and `torch.py` list the rest."""
