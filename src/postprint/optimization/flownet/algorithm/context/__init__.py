"""Context: what is known before a decision, but not chosen. Start at `model.py`."""
