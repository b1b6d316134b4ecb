"""Getting at any torch model's layers, blocks and activations."""
