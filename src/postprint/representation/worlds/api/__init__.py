"""Worlds, training, probing, and the two studies: `convergence` and `adapt`."""
