"""What flownet claims: of the model, of the default answer, and of this implementation."""
