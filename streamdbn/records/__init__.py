"""Bytes and files to evidence columns, and results to bytes."""
