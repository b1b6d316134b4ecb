"""Per-example statistics in PyTorch, by hooks on each layer. Start at `tracking.py`."""
