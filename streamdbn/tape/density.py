"""The one compiled density. The kernel, repeated readings, surprise and EM all go through it."""

from streamdbn.arrays import Record
from streamdbn.model.distributions.packing import DENSITY, DensityFamily
from streamdbn.native.extended import log2
from streamdbn.native.jit import inline
from streamdbn.native.lane_sums import across
from streamdbn.native.lanes import Vector, fma, one_lane
from streamdbn.native.records import records_of

density_at = records_of(DENSITY)


@inline
def _distance(density: Record, reading: Vector) -> Vector:
    return (reading - density.mean) * density.inverse_width


@inline
def log2_density(density: Record, reading: Vector) -> Vector:
    distance = _distance(density, reading)
    if density.family == DensityFamily.GAUSSIAN:
        return density.log2_peak - distance * distance
    return fma(log2(fma(distance, distance, 1.0)), -density.tail_power, density.log2_peak)


@inline
def log2_density_of_one(density: Record, reading: float) -> float:
    """The same bits, for a plain float."""
    found: float = across(log2_density(density, one_lane(reading)))
    return found


@inline
def student_t_precision(density: Record, reading: Vector) -> Vector:
    """How much a reading counts, where under a Gaussian each counts 1."""
    distance = _distance(density, reading)
    return density.peak_precision / fma(distance, distance, 1.0)
