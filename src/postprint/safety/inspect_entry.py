"""What Inspect imports at start-up, to learn of postprint's tasks and model providers."""
