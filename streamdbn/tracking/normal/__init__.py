"""Each machine's own normal, and the signs that it has left it."""
