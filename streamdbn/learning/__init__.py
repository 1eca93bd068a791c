"""Learns a model's numbers from a history, and measures how well the model would have done."""
