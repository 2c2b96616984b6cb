"""Proposing which of a model's codes each code of another data set stands for."""
