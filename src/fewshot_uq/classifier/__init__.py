"""A head outside the benchmark: fit on a few labelled images or features, predict on new ones."""
