# The structure alone: `streamdbn fit` supplies the numbers. See docs/occupancy.md.
name: occupancy
variables:
  occupancy: {states: [empty, occupied], parents: [occupancy@t-1]}
  light: {states: [dim, lit], parents: [occupancy]}
