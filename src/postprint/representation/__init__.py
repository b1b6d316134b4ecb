"""Methods that study what a model represents inside."""
