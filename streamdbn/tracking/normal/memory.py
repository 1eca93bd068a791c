"""What an entity remembers of its own normal: a header, then a part for each sensor. A history begins with zeros."""

import numpy as np

from streamdbn.arrays import Record
from streamdbn.native.jit import inline, shared
from streamdbn.native.lanes import Pointer, shift
from streamdbn.native.records import records_of


def _float_fields(*names: str) -> np.dtype[np.void]:
    return np.dtype([(name, np.float64) for name in names])


_HEADER = _float_fields(
    "overall",  # the score
    "held",  # 1 from when that reaches the alert's level until it clears
    "was_reset",  # 1 if a reset came before this history
    "mode",  # the state of the regime by which normals are kept apart
    "largest_bias",  # among the sensors, in standard deviations
    "sudden",  # as for a sensor, of all sensors together
    "noisy",
)
_SENSOR = _float_fields(
    "score",
    "readings",
    "last_reading",
    "last_age",
    "run",  # of equal readings
    "baseline",  # what the model's feature subtracts
    "sudden",  # the moving mean of the squared error, less 1
    "noisy",  # the same, with a longer memory
    "shifted",  # the moving mean of the error
    "creeping",  # the same, with a longer memory
)
# One for each mode. A variance is held as its excess over the model's.
_OWN = _float_fields(
    "weight",  # of the readings that it was learned from
    "bias",  # the mean error, in the reading's units
    "variance",  # of the errors
    "wander",  # the variance of `shifted`
    "least_sd",  # of any prediction, which is that of one whose parents were all read
)
HEADER_WIDTH = _HEADER.itemsize // 8
_SENSOR_WIDTH = _SENSOR.itemsize // 8
_OWN_WIDTH = _OWN.itemsize // 8
_header_at = records_of(_HEADER)
_sensor_at = records_of(_SENSOR)
_own_at = records_of(_OWN)


@shared
def sensor_width(modes: int) -> int:
    return _SENSOR_WIDTH + modes * _OWN_WIDTH


@shared
def sensor_start(modes: int, sensor: int) -> int:
    """Given the number of sensors, this is the width of the whole memory."""
    return HEADER_WIDTH + sensor * sensor_width(modes)


@inline
def header_of(memory: Pointer) -> Record:
    return _header_at(memory, 0)


@inline
def recent_of(memory: Pointer, modes: int, sensor: int) -> Record:
    return _sensor_at(shift(memory, sensor_start(modes, sensor)), 0)


@inline
def own_of(memory: Pointer, modes: int, sensor: int) -> Record:
    """In the mode that the machine is in."""
    return _own_at(shift(memory, sensor_start(modes, sensor) + _SENSOR_WIDTH), int(header_of(memory).mode))
