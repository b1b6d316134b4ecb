"""The best decision of a fitted model, with its proof. Start at `formulation.py`."""
