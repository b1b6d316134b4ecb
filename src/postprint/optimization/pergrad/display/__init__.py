"""Results as the commands print and draw them."""
