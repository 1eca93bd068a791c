# The structure alone: `streamdbn fit` supplies the numbers. See docs/turbofan.md.
name: turbofan
variables:
  rate: {states: 5, static: true} # how fast this engine wears
  kind: {states: 6, static: true} # how worn it began, and which way its sensors drift
  wear:
    states: [{worn: 79}, failed]
    parents: [rate, wear@t-1]
    left_to_right: {even: true}

  # Engines differ when new, so each is compared with its own first cycles.
  s2: &drift
    <<: &sensor {parents: [kind, wear], student_t: {scale: shared, df: 10}}
    feature: {baseline: 30, trim: true}
    valid: learn
  s3: *drift
  s7: *drift
  s8: *drift
  s9: *drift
  s12: *drift
  s13: *drift
  s14: *drift
  s15: *drift
  s17: *drift
  s20: *drift
  s21: *drift

  # They fail at much the same readings, so two sensors also count as they are.
  s4: {<<: *sensor, valid: learn}
  s11: {<<: *sensor, valid: learn}
  s4_drift: {<<: *sensor, feature: {of: s4, baseline: 30, trim: true}}
  s11_drift: {<<: *sensor, feature: {of: s11, baseline: 30, trim: true}}
