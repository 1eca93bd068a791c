"""What is asked of tapes: whole sequences, single queries, long gaps and forecasts."""
