"""Pipelines, prompts, pictures and their features, and the toy model of digits."""
