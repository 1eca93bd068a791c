"""Kafka's clients, topics and wire format, and the patches to Faust and aiokafka."""
