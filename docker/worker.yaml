# The pump fleet, as compose.yaml runs it.
model: /etc/streamdbn/pump.model.yaml
time: {slice: 1m}
publish: {variables: [health, cavitation, duty]}
kafka: {brokers: "kafka:9092", app: pump, input: pump.evidence, output: pump.posteriors}
# The workers must reach each other's port. Only the host's loopback is let in from outside.
http: {host: 0.0.0.0, port: 8066}
