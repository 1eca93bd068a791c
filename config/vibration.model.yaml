name: vibration
variables:
  trend: # mm/s a day
    parents: [trend@t-1]
    gaussian: {mean: 0, weights: {trend@t-1: 1}, sd: 0.002} # how much the trend can change in a day
    initial: {gaussian: {mean: 0, sd: 0.02}}
  level: # mm/s, without the noise of a reading
    parents: [level@t-1, trend@t-1]
    gaussian: {mean: 0, weights: {level@t-1: 1, trend@t-1: 1}, sd: 0.01}
    initial: {gaussian: {mean: 3, sd: 2}}
  vibration:
    parents: [level]
    student_t: {mean: 0, weights: {level: 1}, scale: 0.15, df: 4} # the scatter between readings
