"""Recordings and pictures, the training data cut from them, and the `.ivq` bitstream."""
