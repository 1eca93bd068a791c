# Telegraf's Kafka output with data_format = "json". A message looks like this:
#   {"name": "pump", "tags": {"host": "gw-1", "asset": "p7"},
#    "fields": {"vib": 0.027, "temp": 79.3}, "timestamp": 1767261600}
model: pump.model.yaml
time: {slice: 1m}

input:
  entity: tags.asset # the key is the gateway, so the worker re-keys the stream
  time: timestamp # in any of Telegraf's json_timestamp_units
  readings: fields # a field with a variable's own name needs no line below
  variables:
    temperature: temp
    vibration: {field: vib, scale: 100} # sent in dm/s, modelled in mm/s

kafka:
  brokers: localhost:9092
  app: pump-telegraf
  input: telegraf
  output: pump.posteriors
