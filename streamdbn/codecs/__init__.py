"""The encodings of messages."""
