"""Each verb's result as text and as a plot."""
