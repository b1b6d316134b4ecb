"""Known costs, learned limits and several targets in one question. Start at `answer.py`."""
