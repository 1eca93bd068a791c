# Telemetry from the Kafka node of ThingsBoard's rule engine. Feed the node "Post telemetry" messages only, and turn on its
# "Add Message metadata key-value pairs to Kafka record headers", in UTF-8.
#   headers: tb_msg_md_deviceName=p7, tb_msg_md_ts=1767261600000
#   value:   {"temp": 79.3, "vib": 0.03}
model: pump.model.yaml
time: {slice: 1m}

input:
  entity: $headers.tb_msg_md_deviceName # the worker re-keys the stream. With ${deviceName} as the node's key pattern, use $key
  time: $headers.tb_msg_md_ts
  variables:
    temperature: temp
    vibration: {field: vib, scale: 100} # sent in dm/s, modelled in mm/s

kafka:
  brokers: localhost:9092
  app: pump-thingsboard-node
  input: thingsboard.telemetry
  output: pump.posteriors
