"""Text in, vectors out: the language model."""
