"""Outside formats to MEDS."""
