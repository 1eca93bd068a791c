"""Slices, open windows and each entity's state: a pure state machine from evidence columns to posteriors."""
