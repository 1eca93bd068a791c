"""Takes a machine's own normal through one slice: it scores the slice's errors, and then learns from them.

A sensor's *error* is its value less its prediction and its own bias, in its own standard deviations. The signs of
size take it less its moving mean, so that a shift is not counted twice.

Nothing is learned from the slice in which the score reaches the alert's level until the one in which it clears.
"""

import math

from streamdbn.arrays import Record
from streamdbn.limits import MOST_SURPRISE
from streamdbn.native.jit import apart, inline
from streamdbn.native.lanes import Pointer
from streamdbn.tracking.normal.memory import header_of, own_of, recent_of
from streamdbn.tracking.normal.settings import SHIFTED_MEMORY, SUDDEN_MEMORY, Normal, Sign

# The most that one error counts for, so that no wild reading raises a sign that has a long memory.
_MOST_TOGETHER = 4.0
_MOST_CREEPING = 4.0
_MOST_NOISY = 8.0
_MOST_SHIFTED = 12.0
_MOST_SUDDEN = 1e6
# A sign is remembered as at most this many times the alert's level, so that it clears soon after the fault does.
_CEILING = 1.2
# After a reset the fleet's normal says little.
_BIAS_AFTER_RESET = 1e3
_SPREAD_AFTER_RESET = 0.3
_FEW_READINGS = 30  # with fewer, the spread is so uncertain that errors have a Student-t's tails
_WANDER_WEIGHT = 100  # the readings that the fleet's wander counts for
_SD_ABOUT_SHIFT = (1 - 1 / SHIFTED_MEMORY) * math.sqrt(1 + 1 / (2 * SHIFTED_MEMORY - 1))  # of independent errors
_FEWEST_TO_COMPARE = 5  # readings, for a machine's normal to be compared with the fleet's


@inline
def _clamped(value: float, most: float) -> float:
    return max(-most, min(most, value))


@inline
def _bias_weight(sensor: Record, own: Record, header: Record) -> float:
    """The readings that the bias rests on, counting the fleet's as a prior. Infinite where machines do not differ."""
    prior_sd = _BIAS_AFTER_RESET if header.was_reset else sensor.bias
    return float(1.0 / (prior_sd * prior_sd) + own.weight)


@inline
def _spread_weight(sensor: Record, own: Record, header: Record) -> float:
    prior_sd = max(sensor.spread, _SPREAD_AFTER_RESET) if header.was_reset else sensor.spread
    return float(max(1.0, 0.5 / (prior_sd * prior_sd)) + own.weight)


@inline
def _is_judged(sensor: Record, recent: Record, seen: Record, age: int) -> bool:
    """Asked before the reading is noted."""
    if math.isnan(seen.value) or recent.readings < sensor.warm_up:
        return False
    # A counter's step says nothing across a gap, or when it starts again.
    return not sensor.is_counter or bool(seen.value >= 0 and recent.last_age == age - 1)


@inline
def _note_reading(sensor: Record, recent: Record, seen: Record, age: int) -> None:
    # Zero is what a machine at rest reads.
    repeats = seen.reading == recent.last_reading and seen.reading != 0
    recent.run = min(recent.run + 1, max(sensor.stuck, 1)) if repeats else 1.0
    recent.last_reading = seen.reading
    recent.last_age = age
    if recent.readings < sensor.warm_up:
        recent.baseline = seen.reading - seen.value
    recent.readings += 1


@inline
def _standard_error(sensor: Record, own: Record, header: Record, seen: Record) -> float:
    own.least_sd = min(own.least_sd, seen.sd) if own.least_sd else seen.sd
    # The filter stands in for a missing parent without knowing its bias, so the prediction is that much less sure.
    unread = (seen.sd / own.least_sd) ** 2 - 1.0
    variance = seen.sd**2 * (1.0 + own.variance) * (1.0 + 1.0 / _bias_weight(sensor, own, header))
    variance += unread * (header.largest_bias * own.least_sd) ** 2
    error = _clamped((seen.value - seen.mean - own.bias) / math.sqrt(variance), _MOST_SUDDEN)
    weight = _spread_weight(sensor, own, header)
    if weight >= _FEW_READINGS:
        return error
    return math.copysign(math.sqrt((weight - 0.5) * math.log1p(error * error / weight)), error)


@inline
def _size_sign(excess: float) -> float:
    """By how much the errors' root mean square is over 1."""
    return math.sqrt(max(1.0 + excess, 0.0)) - 1.0


@inline
def _moved_size(excess: float, square: float, memory: int, ceiling: float) -> float:
    excess = min(excess, (1.0 + ceiling) ** 2 - 1.0)
    return excess + (square - 1.0 - excess) / memory


@inline
def _moved_mean(mean: float, error: float, memory: int, ceiling: float) -> float:
    mean = _clamped(mean, ceiling)
    return mean + (error - mean) / memory


@inline
def _move_sizes(normal: Normal, row: int, recent: Record, sudden_square: float, noisy_square: float) -> None:
    limits = normal.limits[row]
    signs = normal.signs[row]
    ceiling = _CEILING * normal.raise_at * limits[Sign.SUDDEN.value]
    recent.sudden = _moved_size(recent.sudden, sudden_square, SUDDEN_MEMORY, ceiling)
    signs[Sign.SUDDEN.value] = _size_sign(recent.sudden)
    ceiling = _CEILING * normal.raise_at * limits[Sign.NOISY.value]
    recent.noisy = _moved_size(recent.noisy, noisy_square, normal.noisy_memory, ceiling)
    signs[Sign.NOISY.value] = _size_sign(recent.noisy)


@inline
def _move_means(normal: Normal, row: int, recent: Record, own: Record, bias_weight: float, error: float) -> None:
    """A bias that rests on few readings is itself off by a little, for which the signs allow."""
    limits = normal.limits[row]
    signs = normal.signs[row]
    scale = math.sqrt((1.0 + own.wander) * (1.0 + 2.0 * SHIFTED_MEMORY / bias_weight))
    ceiling = _CEILING * normal.raise_at * limits[Sign.SHIFTED.value] * scale
    recent.shifted = _moved_mean(recent.shifted, _clamped(error, _MOST_SHIFTED), SHIFTED_MEMORY, ceiling)
    signs[Sign.SHIFTED.value] = abs(recent.shifted) / scale
    if not normal.slow_memory:
        return
    scale = math.sqrt(1.0 + 2.0 * normal.slow_memory / bias_weight)
    ceiling = _CEILING * normal.raise_at * limits[Sign.CREEPING.value] * scale
    recent.creeping = _moved_mean(recent.creeping, _clamped(error, _MOST_CREEPING), normal.slow_memory, ceiling)
    signs[Sign.CREEPING.value] = abs(recent.creeping) / scale


@inline
def _score_of(normal: Normal, row: int) -> float:
    score = 0.0
    for sign in range(normal.signs.shape[1]):
        score = max(score, normal.signs[row, sign] / normal.limits[row, sign])
    return score


@inline
def is_stuck(sensor: Record, recent: Record) -> bool:
    return bool(0 < sensor.stuck <= recent.run)


@inline
def _is_unlike_fleet(sensor: Record, recent: Record, own: Record, header: Record) -> bool:
    """Whether what the machine has taken for its normal is no machine's. A reset says that it is this one's."""
    if header.was_reset:
        return False
    if sensor.most_bias and own.weight >= _FEWEST_TO_COMPARE and abs(own.bias) > sensor.most_bias * own.least_sd:
        return True
    return bool(recent.readings >= _FEWEST_TO_COMPARE and not sensor.lowest <= recent.baseline <= sensor.highest)


@inline
def _score_sensor(normal: Normal, memory: Pointer, k: int, age: int) -> float:
    """Gives its error, or NaN if it has none in this slice. Its score then stands."""
    sensor = normal.sensors[k]
    seen = normal.observations[k]
    header = header_of(memory)
    recent = recent_of(memory, normal.modes, k)
    own = own_of(memory, normal.modes, k)
    error = math.nan
    if math.isnan(seen.reading):
        return error
    judged = _is_judged(sensor, recent, seen, age)
    _note_reading(sensor, recent, seen, age)
    if judged:
        error = _standard_error(sensor, own, header, seen)
        scatter = error - recent.shifted
        _move_sizes(normal, k, recent, scatter**2, _clamped(scatter, _MOST_NOISY) ** 2)
        _move_means(normal, k, recent, own, _bias_weight(sensor, own, header), error)
    if judged or recent.readings <= sensor.warm_up:
        recent.score = _score_of(normal, k)
    if is_stuck(sensor, recent) or _is_unlike_fleet(sensor, recent, own, header):
        recent.score = max(recent.score, MOST_SURPRISE)
    return error


@inline
def _learn(sensor: Record, recent: Record, own: Record, header: Record, seen: Record) -> None:
    residual = seen.value - seen.mean - own.bias
    trust = (own.least_sd / seen.sd) ** 2
    bias_weight = _bias_weight(sensor, own, header)
    spread_weight = _spread_weight(sensor, own, header)
    own.weight += trust
    own.bias += residual * max(trust / (bias_weight + trust), trust * sensor.drift)
    error = residual / seen.sd
    if sensor.wanders:
        wander = recent.shifted**2 * (2 * SHIFTED_MEMORY - 1)
        own.wander += trust * (wander - 1.0 - own.wander) / (_WANDER_WEIGHT + own.weight)
    else:
        # A fault that is setting in would otherwise widen the spread as fast as it grows.
        error = (error - recent.shifted * math.sqrt(1.0 + own.variance)) / _SD_ABOUT_SHIFT
    # At first the spread may be anything. Later, one reading counts for three standard deviations at most.
    most = (1.0 + own.variance) * (9.0 + 1e4 / spread_weight**2)
    square = min(error**2 / (1.0 + 1.0 / bias_weight), most)
    own.variance += trust * (square - 1.0 - own.variance) / (spread_weight + trust)


@inline
def _drift_while_held(normal: Normal, sensor: Record, recent: Record, own: Record, seen: Record) -> None:
    """A level that drifts cannot stand still, or it would never be found again. It keeps to its healthy pace."""
    step = sensor.drift * (seen.value - seen.mean - own.bias)
    if recent.score > normal.clear_at:
        step = _clamped(step, sensor.fastest_drift * own.least_sd)
    own.bias += step


@inline
def _score_slice(normal: Normal, memory: Pointer, age: int) -> None:
    header = header_of(memory)
    count = len(normal.sensors)
    highest = 0.0
    judged = 0
    excess = 0.0
    for k in range(count):
        error = _score_sensor(normal, memory, k, age)
        normal.observations[k].error = error
        recent = recent_of(memory, normal.modes, k)
        highest = max(highest, recent.score)
        if not math.isnan(error):
            judged += 1
            excess += _clamped(error - recent.shifted, _MOST_TOGETHER) ** 2 - 1.0
    if judged:
        # So scaled, it varies as much with some sensors as with all.
        square = 1.0 + excess / math.sqrt(judged * count)
        _move_sizes(normal, count, header, square, square)
    header.overall = max(highest, _score_of(normal, count))


@apart
def watch(normal: Normal, memory: Pointer, age: int, mode: int, was_reset: bool) -> None:
    """Takes `normal.observations`, and leaves `normal.signs`. Changes the memory in place."""
    header = header_of(memory)
    header.mode = mode
    if age == 0:
        header.was_reset = was_reset
    for row in normal.signs:
        for sign in range(len(row)):
            row[sign] = 0.0
    _score_slice(normal, memory, age)
    header.held = header.overall >= normal.raise_at or (header.held > 0 and header.overall > normal.clear_at)
    if age < normal.first_steady_age:
        return
    header.largest_bias = 0.0
    for k, sensor in enumerate(normal.sensors):
        seen = normal.observations[k]
        recent = recent_of(memory, normal.modes, k)
        own = own_of(memory, normal.modes, k)
        if own.least_sd:
            header.largest_bias = max(header.largest_bias, abs(own.bias) / own.least_sd)
        if math.isnan(seen.error):
            continue
        if header.held:
            _drift_while_held(normal, sensor, recent, own, seen)
        else:
            _learn(sensor, recent, own, header, seen)
