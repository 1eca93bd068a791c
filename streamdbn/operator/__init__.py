"""The public Operator, which `replay`, `evaluate` and the worker all run."""
