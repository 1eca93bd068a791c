model: pump.model.yaml # relative to this file

time:
  slice: 1m # readings of the same minute are merged
  reorder: 4 # each pump keeps its 4 newest slices open for late readings

publish:
  variables: [health, cavitation, duty]

kafka: # only `run` needs this
  brokers: localhost:9092
  app: pump # the consumer group, and the prefix of internal topics
  input: pump.evidence # keyed by pump
  output: pump.posteriors
  rejected: pump.rejected
