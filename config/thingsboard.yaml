# The payload of ThingsBoard's MQTT gateway API, bridged to Kafka: several devices, each with an array of readings.
# For the Kafka node of ThingsBoard's rule engine, use thingsboard-node.yaml.
#   {"p7": [{"ts": 1767261600000, "values": {"temp": 79.3}}, {"ts": 1767261660000, "values": {"temp": "79.6"}}],
#    "p8": [{"ts": 1767261600000, "values": {"vib": 0.03}}]}
model: pump.model.yaml
time: {slice: 1m}

input:
  each: "*" # every member of the message, and every item of its array
  entity: $name # the name of that member. The worker re-keys the stream
  time: ts
  readings: values
  variables:
    temperature: temp
    vibration: {field: vib, scale: 100} # sent in dm/s, modelled in mm/s

kafka:
  brokers: localhost:9092
  app: pump-thingsboard
  input: gateway.telemetry
  output: pump.posteriors
