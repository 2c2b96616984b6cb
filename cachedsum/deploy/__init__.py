"""Exporting a trial as a bundle, and predicting with one."""
