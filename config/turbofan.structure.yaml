# The structure alone: `streamdbn fit` supplies the numbers. See docs/turbofan.md.
name: turbofan
groups:
  build: [build1, build2]
  sensors: [s2, s3, s4, s7, s8, s9, s11, s12, s13, s14, s15, s17, s20, s21]
variables:
  # The fan speed that is asked for tells the six operating conditions apart.
  s18: {states: [1915, 2212, 2223, 2319, 2324, 2388], regime: {default: 2388}}

  # How this engine differed from others when it was new.
  build: {static: true, gaussian: {mean: 0, sd: 1}}

  # Damage grows by a fixed share in each cycle, from 0.9% to 4%.
  rate: {states: 10, static: true}
  damage:
    parents: [rate, damage@t-1]
    gaussian:
      mean: 0
      weights: {damage@t-1: &growth [1.0091, 1.0108, 1.0127, 1.015, 1.0177, 1.0209, 1.0247, 1.0292, 1.0345, 1.0408]}
      sd: 1.0e-5
    initial: {gaussian: {mean: 0.03, sd: 0.02}, learn: true}
  # Engines do not all drift the same way. This is the part of the drift that differs.
  drift:
    parents: [rate, drift@t-1]
    gaussian: {mean: 0, weights: {drift@t-1: *growth}, sd: 1.0e-5}
    initial: {gaussian: {mean: 0, sd: 0.02}, learn: true}

  # An engine fails when this reaches 1.
  wear: {hidden: true, parents: [damage, drift, build], gaussian: {mean: 0, weights: {damage: 1}}}

  sensors: {parents: [s18, damage, drift, build], gaussian: {}}
