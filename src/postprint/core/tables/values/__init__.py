"""What the cells of a column mean: numbers and dates, however they are written."""
