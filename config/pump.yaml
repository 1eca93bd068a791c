model: pump.model.yaml # relative to this file

time:
  slice: 1m # readings of the same minute are merged
  reorder: 4 # each pump keeps its 4 newest slices open for late readings

publish:
  variables: [health, cavitation, duty]

forecasts:
  in_an_hour: {variable: health, ahead: 1h}
  fails_soon: {variable: health, reaches: failed, within: 30m}
  life: {variable: health, until: failed, cap: 6h} # in slices, so minutes

alerts:
  failing: {when: fails_soon, raise: 0.3, clear: 0.1, hold: 3}
  odd_readings: {when: surprise, raise: 2, clear: 1} # a stuck sensor, or the wrong model for this pump
  silent: {when: silent, after: 10m}

kafka: # only `run` needs this
  brokers: localhost:9092
  app: pump # the consumer group, and the prefix of internal topics
  input: pump.evidence # keyed by pump
  output: pump.posteriors
  alerts: pump.alerts
  rejected: pump.rejected
