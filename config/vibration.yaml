model: vibration.model.yaml

time:
  slice: 1d

publish:
  variables: [level, trend]
  expected: [vibration]

forecasts:
  in_a_month: {variable: level, ahead: 30d}
  too_high_in_a_month: {variable: level, ahead: 30d, above: 7.1}
  days_left: {variable: level, until_above: 7.1, cap: 365d}

alerts:
  plan_repair: {when: days_left.p05, raise: 45, clear: 90, hold: 3}
