"""The gate, its evaluation on labeled traffic, and the upkeep of its file."""
