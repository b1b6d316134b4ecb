"""A text file as windows of tokens, and the model that the demo writes."""
