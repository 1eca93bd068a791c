"""A history as slices, for `fit` and `evaluate`."""
