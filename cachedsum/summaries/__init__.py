"""Turning a window of events into a vector: the `Summarizer` interface, its kinds, and their cache."""
