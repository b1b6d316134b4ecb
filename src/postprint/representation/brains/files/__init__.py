"""Readers of betas, stimuli, models and results, and the synthetic study."""
