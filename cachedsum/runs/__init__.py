"""Planning a sweep into trials, running one, and the run folder that keeps their results."""
