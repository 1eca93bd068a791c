"""`fit`: learns a model's numbers by expectation-maximisation."""
