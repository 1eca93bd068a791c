model: occupancy.model.yaml # `streamdbn fit` writes this. See docs/occupancy.md.

time:
  slice: 1m
  offset: 30s # readings come within a second of the minute, so slices change half-way between them

file: {row_names: true} # each row begins with a number that the header does not name

input:
  entity: {constant: office}
  time: date
  variables:
    occupancy: {labels: {0: empty, 1: occupied}}
    light: {bins: [370]} # lux

learn:
  structure: occupancy.structure.yaml

alerts:
  occupied: {when: occupancy=occupied, raise: 0.9, clear: 0.1, hold: 2}
