"""One file per command, each of which reads top to bottom as its steps. `steps.py` has those that several share."""
