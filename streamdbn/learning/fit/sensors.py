"""What a sensor's readings look like before any state is known. The priors and the start are scaled by this."""

import numpy as np

from streamdbn import limits
from streamdbn.arrays import Floats
from streamdbn.errors import EvidenceError, listed
from streamdbn.learning.history.histories import Histories, variable_of
from streamdbn.model import Gaussian, Role, Variable
from streamdbn.model.distributions.priors import Summary
from streamdbn.model.outline import Outline

_DEVIATIONS_IN_MEDIAN = 1.4826
_CONSTANT_SCALE = 1e-3  # of a constant's size, or of 1
_NARROWEST = 1e-5  # spreads
_LARGEST = limits.PARAMETER / 1e6


def summarise(outline: Outline, raw: Histories, featured: Histories) -> dict[str, Summary]:
    """Of each continuous variable that has values. Every sensor with numbers to learn must have some."""
    model = outline.model
    learned = dict.fromkeys(name for name, _ in outline.unknowns)
    wanted = [name for name in learned if model.variables[name].role is not Role.HIDDEN]
    if silent := [name for name in wanted if not len(values_of(featured, name))]:
        raise EvidenceError(
            f"The history has no usable reading of {listed(silent)}, so there is nothing to learn from. Check the "
            "column's name, `valid` and `missing`; or give the numbers in the model; or remove the variable."
        )
    continuous = [v for v in model.variables.values() if not v.discrete and len(values_of(featured, v.name))]
    return {v.name: _summary(v, values_of(featured, v.name), values_of(raw, v.source)) for v in continuous}


def values_of(histories: Histories, name: str) -> Floats:
    values = np.concatenate([[], *(each for key, each in histories.columns.items() if variable_of(key) == name)])
    return values.compress(~np.isnan(values))


def is_gaussian(variable: Variable) -> bool:
    return any(isinstance(distribution, Gaussian) for distribution in variable.distributions)


def _summary(variable: Variable, values: Floats, readings: Floats) -> Summary:
    centre = float(np.median(values))
    steps = np.diff(np.unique(readings))
    distances = np.abs(values - centre)
    if max(abs(centre), np.quantile(distances, 1 if is_gaussian(variable) else 0.9)) > _LARGEST:
        raise EvidenceError(
            f"{variable.name} has values beyond {_LARGEST:g}, which is too large to fit. If they mark faulty "
            "readings, give it `valid` or `missing`. Otherwise scale it in `input.variables`."
        )
    if not len(steps) or distances.max() <= 1e-12 * np.median(np.abs(readings)):
        scale = max(abs(float(np.median(readings))), 1) * _CONSTANT_SCALE
        return Summary(centre, scale, scale, scale, constant=True)
    # Values that sit on the centre are left out, since a sensor may rest on one value for most of the time.
    spread = max(_DEVIATIONS_IN_MEDIAN * float(np.median(distances[distances > 0])), 1 / _LARGEST)
    # Many equal readings would draw a scale to zero. A state is no narrower than the sensor can resolve.
    resolution = float(np.median(steps)) / max(variable.feature.average if variable.feature else 1, 1)
    least = max(min(resolution / 2, spread), spread * _NARROWEST)
    return Summary(centre, spread, min(max(float(distances.max()), spread), _LARGEST), least, constant=False)
