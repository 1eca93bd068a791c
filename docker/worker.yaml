# The pump fleet, as the image runs it by default. STREAMDBN_BROKERS names other brokers.
model: /etc/streamdbn/pump.model.yaml
time: {slice: 1m}
publish: {variables: [health, cavitation, duty]}
forecasts:
  fails_soon: {variable: health, reaches: failed, within: 30m}
alerts:
  failing: {when: fails_soon, raise: 0.3, clear: 0.1, hold: 3}
kafka: {brokers: "kafka:9092", app: pump, input: pump.evidence, output: pump.posteriors}
# The workers must reach each other's port. Off loopback, that needs a token in STREAMDBN_HTTP_TOKEN.
http: {host: 0.0.0.0, port: 8066, advertise: "${STREAMDBN_HTTP_ADVERTISE:-}"}
