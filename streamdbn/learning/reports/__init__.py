"""What the reports of `evaluate` and `init` share: the page, its charts, and times in a reader's units."""
