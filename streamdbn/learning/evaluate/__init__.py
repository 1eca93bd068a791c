"""`evaluate`: backtests a model and its alerts."""
