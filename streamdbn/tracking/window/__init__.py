"""The rules of time: what a record does to its entity's window of slices."""
