"""One file for each `kind` of summarizer that a sweep can name."""
