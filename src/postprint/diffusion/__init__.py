"""Methods for sampling from diffusion models."""
