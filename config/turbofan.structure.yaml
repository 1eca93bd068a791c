# The structure alone: `streamdbn fit` supplies the numbers. See docs/turbofan.md.
name: turbofan
groups:
  build: [build1, build2]
  sensors: [s2, s3, s4, s7, s8, s9, s11, s12, s13, s14, s15, s17, s20, s21]
variables:
  # The fan speed that is asked for tells the six operating conditions apart.
  s18: {states: [1915, 2212, 2223, 2319, 2324, 2388], regime: {default: 2388}}

  # How this engine differed from others when it was new.
  build: {static: true, gaussian: {mean: 0}}

  # Damage grows by a fixed share in each cycle, from 0.9% to 4%.
  rate: {states: 10, static: true}
  damage:
    parents: [rate, damage@t-1]
    gaussian:
      mean: 0
      weights: {damage@t-1: &growth [1.009, 1.011, 1.013, 1.015, 1.018, 1.021, 1.025, 1.029, 1.034, 1.041]}
      sd: 1.0e-6
    initial: {gaussian: {mean: 0.03, sd: 0.02}, learn: true}
  # Engines do not all drift the same way. This is the part that differs.
  drift:
    parents: [rate, drift@t-1]
    gaussian: {mean: 0, weights: {drift@t-1: *growth}, sd: 1.0e-6}
    initial: {gaussian: {mean: 0, sd: 0.02}, learn: true}
  # Nor is the drift exactly exponential. This grows twice as fast, and bends it near the end.
  bend:
    parents: [rate, bend@t-1]
    gaussian:
      mean: 0
      weights: {bend@t-1: [1.018, 1.022, 1.026, 1.03, 1.036, 1.042, 1.051, 1.059, 1.069, 1.084]}
      sd: 1.0e-8
    initial: {gaussian: {mean: 0, sd: 0.0004}, learn: true}

  # An engine fails when `wear` reaches 1. Its margin is what no sensor shows of how soon that is.
  margin: {static: true, gaussian: {mean: 0, sd: 0.04}}
  wear: {hidden: true, parents: [damage, drift, build, margin], gaussian: {mean: 0, weights: {margin: 1}}}

  sensors: {parents: [s18, damage, drift, bend, build], student_t: {df: 30}}
