"""`quantize`, `evaluate` and `export`."""
