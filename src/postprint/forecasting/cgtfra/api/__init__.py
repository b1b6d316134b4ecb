"""The documented names: they check input, run the algorithm, warn and save."""
