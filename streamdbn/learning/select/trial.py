"""Takes a history's errors through the code that watches a machine in the stream, to see what it would have said."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdbn.arrays import Floats, Ints
from streamdbn.learning.history.histories import Flags
from streamdbn.learning.select.errors import Errors
from streamdbn.native.jit import entry, inline
from streamdbn.native.lanes import Pointer, pointer
from streamdbn.tracking.normal.memory import header_of, own_of, sensor_start
from streamdbn.tracking.normal.settings import Normal
from streamdbn.tracking.normal.watching import watch

BLOCKS = 40
BIAS_EVERY = 100  # rows
_MOST_SQUARE = 25.0


class Trial(NamedTuple):
    scores: Floats  # [rows]
    firing: Flags  # [rows]
    peaks: Floats  # [blocks of rows, sensors + 1, signs]: the highest that each sign was
    squares: Floats  # [sensors]: the sum of the squared errors, after the bias, in the model's standard deviations
    biases: Floats  # [rows / BIAS_EVERY, sensors], in the same


class _Rows(NamedTuple):
    residuals: NDArray[np.float32]
    sds: NDArray[np.float32]
    ages: Ints
    modes: Ints
    blocks: Ints


def try_out(normal: Normal, errors: Errors) -> Trial:
    count = len(errors.ages)
    judged = np.cumsum(~np.isnan(errors.residuals).all(axis=1))
    blocks = np.maximum(judged - 1, 0) * BLOCKS // max(judged[-1], 1)
    modes = np.zeros(count, np.int64) if errors.modes is None else errors.modes
    trial = Trial(
        scores=np.zeros(count),
        firing=np.zeros(count, bool),
        peaks=np.zeros((BLOCKS, *normal.signs.shape)),
        squares=np.zeros(len(errors.sensors)),
        biases=np.zeros((-(-count // BIAS_EVERY), len(errors.sensors))),
    )
    # Residuals stand in for the readings, and those of counters are already left out where they mean nothing.
    sensors = normal.sensors.copy()
    sensors["is_counter"] = False
    sensors["stuck"] = 0
    sensors["lowest"] = -math.inf
    sensors["highest"] = math.inf
    memory = np.zeros(sensor_start(normal.modes, len(sensors)))
    _run(
        normal._replace(sensors=sensors), _Rows(errors.residuals, errors.sds, errors.ages, modes, blocks), memory, trial
    )
    return trial


@inline
def _observe(normal: Normal, rows: _Rows, row: int, memory: Pointer, trial: Trial) -> None:
    header_of(memory).mode = rows.modes[row]
    for k, seen in enumerate(normal.observations):
        seen.reading = rows.residuals[row, k]
        seen.value = seen.reading
        seen.mean = 0.0
        seen.sd = rows.sds[row, k]
        own = own_of(memory, normal.modes, k)
        if not math.isnan(seen.value):
            trial.squares[k] += min(((seen.value - own.bias) / seen.sd) ** 2, _MOST_SQUARE * (1.0 + own.variance))
        if row % BIAS_EVERY == 0 and own.least_sd:
            trial.biases[row // BIAS_EVERY, k] = own.bias / own.least_sd


@entry
def _run(normal: Normal, rows: _Rows, memory: Floats, trial: Trial) -> None:
    for row in range(len(rows.ages)):
        if rows.ages[row] == 0:
            for cell in range(len(memory)):
                memory[cell] = 0.0
        _observe(normal, rows, row, pointer(memory), trial)
        watch(normal, pointer(memory), rows.ages[row], rows.modes[row], False)
        trial.scores[row] = header_of(pointer(memory)).overall
        trial.firing[row] = header_of(pointer(memory)).held > 0
        peaks = trial.peaks[rows.blocks[row]]
        for k in range(peaks.shape[0]):
            for sign in range(peaks.shape[1]):
                peaks[k, sign] = max(peaks[k, sign], normal.signs[k, sign])


def episodes(firing: Flags, ages: Ints) -> Ints:
    """[episodes, 2]: the first row of each, and the one after its last."""
    goes_on = np.r_[False, firing[:-1]] & firing & (ages > 0)
    starts = np.flatnonzero(firing & ~goes_on)
    ends = np.flatnonzero(firing & ~np.r_[goes_on[1:], False]) + 1
    return np.column_stack([starts, ends])
