"""Which rows of a grid are the header, the data and the totals."""
