"""Entities as bytes, and what those bytes mean."""
