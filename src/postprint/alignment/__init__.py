"""Methods that fit a language model to what people prefer."""
