"""The only code that imports Ray: start-up, the Ray Data stages and the Ray Tune sweep."""
