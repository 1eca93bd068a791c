name: sample
variables:
  mode: {states: [idle, running], regime: {default: idle}}
  health:
    states: [ok, failed]
    parents: [mode, health@t-1]
    table: [[[0.999, 0.001], [0, 1]], [[0.98, 0.02], [0, 1]]]
    initial: {table: [0.99, 0.01]}
  temperature: {parents: [health], gaussian: {mean: [60, 85], sd: [4, 9]}}
