class AnalysisError(ValueError):
    """The run, or the question put to it, is not usable as given. The message says what to change."""
