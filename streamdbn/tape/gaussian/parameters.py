"""A density's numbers, as the routines read them."""

import dataclasses
import math

import numpy as np

from streamdbn.arrays import Floats
from streamdbn.model import Density
from streamdbn.model.distributions import StudentT
from streamdbn.model.distributions.packing import DENSITY
from streamdbn.tape.gaussian.records import Parameter
from streamdbn.tape.gaussian.variables import WILD_SCALES

# A Student-t has no variance at 2 degrees of freedom, and a vast one just above.
_LEAST_DF_FOR_VARIANCE = 2.5
_CHANCE_OF_FALSE_STEP = 1e-8
_LEAST_PATIENCE = 3
# A static variable's reading has no noise. This stands for none, and keeps every quotient finite.
_NO_NOISE = 1e-200


def unread_variance(density: Density) -> Floats:
    """[*axes]: of the Gaussian that stands in for its noise."""
    if not isinstance(density, StudentT):
        return np.asarray(density.scale**2)
    df = np.maximum(density.df, _LEAST_DF_FOR_VARIANCE)
    return np.asarray(density.scale**2 * df / (df - 2))


def _patience(density: StudentT) -> Floats:
    """So many wild readings on one side that noise alone would hardly ever give them in a row."""
    from scipy.special import stdtr

    readings = math.log(_CHANCE_OF_FALSE_STEP) / np.log(stdtr(density.df, -WILD_SCALES))
    return np.asarray(np.maximum(np.ceil(readings), _LEAST_PATIENCE))


def packed_parameters(density: Density, uncertain: list[bool], sharing: int) -> Floats:
    """[*axes, parameters]. `uncertain` marks the inputs that are no covariates, and `sharing` sensors share its run."""
    standard = dataclasses.replace(density, scale=np.ones(density.mean.shape))
    packed = np.ascontiguousarray(standard.packed()).view(DENSITY)[..., 0]
    columns = {
        Parameter.MEAN: density.mean,
        Parameter.VARIANCE: density.scale**2,
        Parameter.UNREAD_VARIANCE: unread_variance(density),
        Parameter.INVERSE_SQUARED_WIDTH: packed["inverse_width"] ** 2,
        Parameter.LOG2_PEAK: packed["log2_peak"],
        Parameter.TAIL_POWER: packed["tail_power"],
        Parameter.ENTROPY: standard.entropy(),
    }
    if sharing and isinstance(density, StudentT):
        columns[Parameter.PATIENCE] = sharing * _patience(density)
        columns[Parameter.DIRECTION] = np.where(density.weights[..., uncertain].sum(axis=-1) < 0, -1.0, 1.0)
    parameters = np.zeros((*density.mean.shape, Parameter.WEIGHTS + len(density.inputs)))
    for column, numbers in columns.items():
        parameters[..., column] = numbers
    parameters[..., Parameter.WEIGHTS :] = density.weights
    return parameters


def held_parameters() -> Floats:
    """Those of a reading of a static variable after the first slice. Its one input is the variable itself."""
    parameters = np.zeros(Parameter.WEIGHTS + 1)
    parameters[Parameter.VARIANCE] = _NO_NOISE
    parameters[Parameter.INVERSE_SQUARED_WIDTH] = 0.5 / math.log(2)
    parameters[Parameter.LOG2_PEAK] = -0.5 * math.log2(2 * math.pi)
    parameters[Parameter.ENTROPY] = 0.5 * math.log(2 * math.pi * math.e)
    parameters[Parameter.WEIGHTS] = 1
    return parameters
