"""A status and an evaluation as text, and an evaluation as a plot."""
