"""Problem, policy and settings files, checkpoints, and generators of problems."""
