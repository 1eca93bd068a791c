# Debezium's changes to a table with one row for each reading. A message looks like this:
#   {"before": null, "op": "c",
#    "after": {"id": 881, "asset": "p7", "tag": "temp", "val": "Hvo=", "measured_at": 1767261600000000}}
model: pump.model.yaml
time: {slice: 1m}

input:
  each: after # payload.after if the converter has schemas.enable=true. A delete has no such row, and is rejected
  entity: asset # the key is the row's id, so the worker re-keys the stream
  time: measured_at
  narrow:
    name: tag
    value: {field: val, decimal: 2} # NUMERIC(_, 2) in base64: "Hvo=" is 79.30
  variables: # by the name in `tag`
    temperature: temp
    vibration: vib

kafka:
  brokers: localhost:9092
  app: pump-debezium
  input: plant.public.readings
  output: pump.posteriors
