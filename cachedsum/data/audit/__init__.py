"""Looking for signs that a history gives its label away. `checks.audit` is the way in."""
