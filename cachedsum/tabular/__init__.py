"""Histories as tables of statistics, and the models that learn from such tables."""
