"""The Faust app, its agent and table, and the Kafka transactions that make it exactly once."""
