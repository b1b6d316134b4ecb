"""Deep Flow Networks."""
