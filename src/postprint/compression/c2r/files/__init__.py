"""Labeled images from folders and `.npz` files, saved sets and networks, and the demo's digits."""
