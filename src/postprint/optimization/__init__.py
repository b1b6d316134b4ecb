"""Methods that make decisions or train models: one package for each."""
