"""`train_codec`, `Codec` and `evaluate`."""
