model: turbofan.model.yaml # `streamdbn fit` writes this. See docs/turbofan.md.

time: {slice: step} # a slice is one flight cycle

file: # the published files have no header
  columns: [entity, time, altitude, mach, throttle, s1, s2, s3, s4, s5, s6, s7, s8, s9, s10, s11, s12, s13, s14, s15,
    s16, s17, s18, s19, s20, s21]

learn:
  structure: turbofan.structure.yaml
  ends_in: {wear: 1} # every training engine ran until it failed
  restarts: 1
  iterations: 40
  tolerance: 0.0001

publish:
  variables: [wear, rate]

forecasts:
  fails_soon: {variable: wear, within: 30, above: 1}
  life: {variable: wear, until_above: 1, cap: 125}

alerts:
  failing: {when: fails_soon, raise: 0.3, clear: 0.1, hold: 3}

kafka: # only `run` needs this
  brokers: localhost:9092
  app: turbofan
  input: turbofan.evidence
  output: turbofan.posteriors
