"""A codec's scores as text, and as a plot and a page."""
