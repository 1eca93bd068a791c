# A centrifugal pump, with one slice a minute.
# The numbers are plausible but invented, and wear is far quicker than in life so that a short run shows failures.
name: pump
variables:
  # How hard the site works the pump. It is fixed for the pump's life, and the motor current gives it away.
  duty:
    states: [light, heavy]
    static: true
    table: [0.7, 0.3]

  # Air at the inlet. It comes and goes, shakes the pump while it lasts, and wears it faster.
  cavitation:
    states: [no, yes]
    parents: [cavitation@t-1]
    table:
      - [0.98, 0.02] # from no
      - [0.20, 0.80] # from yes
    initial: {table: [0.95, 0.05]}

  # Wear only goes one way. A repair is a record with "reset": true.
  health:
    states: [ok, worn, failed]
    parents: [duty, cavitation, health@t-1]
    table: # the first parent is outermost, and each row is over [ok, worn, failed]
      - - [[0.997, 0.003, 0], [0, 0.992, 0.008], [0, 0, 1]] # light duty, no cavitation
        - [[0.985, 0.015, 0], [0, 0.970, 0.030], [0, 0, 1]] # light duty, cavitation
      - - [[0.992, 0.008, 0], [0, 0.985, 0.015], [0, 0, 1]] # heavy duty, no cavitation
        - [[0.970, 0.030, 0], [0, 0.950, 0.050], [0, 0, 1]] # heavy duty, cavitation
    initial: {table: [0.95, 0.05, 0]}

  # mm/s RMS at the bearing. Student-t, so that one knock against the sensor does not condemn the pump.
  vibration:
    parents: [health, cavitation]
    student_t:
      mean: [[2.0, 4.0], [3.4, 5.2], [7.5, 9.0]]
      scale: [[0.6, 1.0], [0.9, 1.2], [1.8, 2.0]]
      df: 4
    valid: [0, 80] # the sensor's range; anything else counts as missing

  # Bearing temperature in degrees Celsius.
  temperature:
    parents: [health, duty]
    student_t:
      mean: [[55, 62], [61, 69], [76, 84]]
      scale: [[4, 4], [5, 5], [8, 8]]
      df: 6
    missing: [888.8] # what the transmitter sends when its probe is loose

  # Motor current in amperes.
  current:
    parents: [duty]
    gaussian: {mean: [11, 17], sd: [2.5, 3]}

  # A switch that closes when the inlet pressure is low. It errs both ways.
  low_inlet:
    states: [false, true]
    parents: [cavitation]
    table: [[0.97, 0.03], [0.25, 0.75]]
