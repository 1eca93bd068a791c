model: /etc/streamdbn/pump.model.yaml # the image's example. Name your own here and in kustomization.yaml
time: {slice: 1m}
publish: {variables: [health, cavitation, duty]}
forecasts:
  fails_soon: {variable: health, reaches: failed, within: 30m}
alerts:
  failing: {when: fails_soon, raise: 0.3, clear: 0.1, hold: 3}

kafka: {brokers: "kafka:9092", app: pump, input: pump.evidence, output: pump.posteriors}

http:
  host: 0.0.0.0 # or "::" where pods have IPv6 addresses
  port: 8066
  advertise: ${POD_IP:-} # one pod cannot resolve another's host name

notify:
  page: https://fleet.example.com/
  metrics_port: 8066
  alertmanager:
    url: http://alertmanager:9093 # list each member of a cluster, not a service in front of them
