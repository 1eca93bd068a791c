"""What is read off beliefs and clocks: forecasts, surprise, alerts, silence and expiry."""
