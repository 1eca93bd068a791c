"""Delivers the alerts topic to Alertmanager or a webhook. It runs apart from the workers, so it cannot delay them."""
