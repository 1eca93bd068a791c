"""Binds a model's numbers to a plan, lowers it to a flat tape, and runs that in one interpreter."""
