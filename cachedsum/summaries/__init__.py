"""Summarizers, the language model that encodes for them, and the cache of its vectors."""
