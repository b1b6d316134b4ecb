"""The model's optimum, checked against the table before it is recommended. Start at `answer.py`."""
