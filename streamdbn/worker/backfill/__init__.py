"""Gives a new app its entities' past, from a history on disk."""
