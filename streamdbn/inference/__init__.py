"""Runs plans over many entities at once: arrays in, arrays out."""
