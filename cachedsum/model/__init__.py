"""The prediction network, and the training of one trial."""
