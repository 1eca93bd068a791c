"""The worker's HTTP port: probes, metrics, queries and the fleet page."""
