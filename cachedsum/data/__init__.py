"""MEDS data, labels, splits and code descriptions, and the windows that are cut from them."""
