"""Drawings of a template, and charts of entities' histories."""
