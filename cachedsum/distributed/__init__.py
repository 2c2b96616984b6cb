"""The only code that imports Ray: start-up, the Ray Data stages and Ray Tune. `cluster.py` is the way in."""
