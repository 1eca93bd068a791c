"""What a sensor's readings look like before any state is known. The priors and the start are scaled by this."""

import numpy as np

from streamdbn import limits
from streamdbn.arrays import Floats
from streamdbn.errors import EvidenceError, ModelError, listed
from streamdbn.learning.history.endings import Target
from streamdbn.learning.history.histories import Histories, variable_of
from streamdbn.model import Gaussian, Node, Role, Variable
from streamdbn.model.distributions.priors import Summary
from streamdbn.model.outline import Outline

_DEVIATIONS_IN_MEDIAN = 1.4826
_CONSTANT_SCALE = 1e-3  # of a constant's size, or of 1
_NARROWEST = 1e-5  # spreads
_NARROWEST_HIDDEN = 1e-8  # spreads
_HIDDEN_REACH = 10.0  # spreads
_LARGEST = limits.PARAMETER / 1e6


def summarise(outline: Outline, raw: Histories, featured: Histories, target: Target | None) -> dict[str, Summary]:
    """Of each continuous variable that has values or is hidden. The histories do not yet have their endings."""
    model = outline.model
    _refuse_silence(outline, featured, target)
    continuous = [v for v in model.variables.values() if not v.discrete and len(values_of(featured, v.name))]
    found = {v.name: _summary(v, values_of(featured, v.name), values_of(raw, v.source)) for v in continuous}
    # A few readings of a hidden variable, such as a zero at each repair, do not show its range.
    found = {name: each for name, each in found.items() if not (each.constant and model.variables[name].latent)}
    for name in model.covariates:
        found.setdefault(name, _assumed(model.variables[name].covariate or 0.0, 1.0))
    for name in unread(outline, featured):
        found[name] = _as_it_was(model.variables[name])
    if target and target.level is not None and target.variable not in found:
        _refuse_free_mean(outline, target.variable)
        found[target.variable] = _assumed(target.level, abs(target.level) or 1.0)
    _add_hidden(outline, found)
    return found


def unread(outline: Outline, histories: Histories) -> list[str]:
    """The sensors that an earlier fit learned, and of which this history has no reading."""
    fitted = {name for (name, _), unknown in outline.unknowns.items() if unknown.fitted}
    fitted -= {name for (name, _), unknown in outline.unknowns.items() if unknown.absent}
    sensors = [name for name in outline.model.sensors if name in fitted and outline.model.variables[name].densities]
    return [name for name in sensors if not len(values_of(histories, name))]


def _as_it_was(variable: Variable) -> Summary:
    """Nothing is learned of a constant, so it keeps its numbers."""
    density = variable.densities[-1]
    return _assumed(float(density.mean.mean()), float(density.scale.mean()))._replace(constant=True)


def _refuse_silence(outline: Outline, featured: Histories, target: Target | None) -> None:
    variables = outline.model.variables
    learned = dict.fromkeys(name for name, _ in outline.unknowns)
    inputs = [part.name for unknown in outline.unknowns.values() for part in unknown.absent if isinstance(part, Node)]
    wanted = [
        name
        for name in dict.fromkeys([*learned, *sorted(inputs)])
        if variables[name].role is not Role.HIDDEN and not variables[name].latent
        if not (target and target.variable == name)
    ]
    kept = unread(outline, featured)
    if silent := [name for name in wanted if name not in kept and not len(values_of(featured, name))]:
        linked = any(variables[name].role is Role.LINKED for name in silent)
        raise EvidenceError(
            f"The history has no usable reading of {listed(silent)}, so there is nothing to learn from. Check the "
            "column's name, `valid` and `missing`; or give the numbers in the model; or remove the variable."
            + (" If it is never read, give it `hidden: true`." if linked else "")
        )


def _refuse_free_mean(outline: Outline, name: str) -> None:
    """Every ending has the same level, so a mean at that level would fit them all, and foresee nothing."""
    densities = outline.model.variables[name].densities
    unknown = outline.unknowns.get((name, 0))
    if len(densities) == 1 and unknown and "mean" in unknown.learned:
        raise ModelError(
            f"variables.{name}: only `learn.ends_in` gives it a value, so its mean cannot be learned. Write where it "
            "lies when its parents are 0, such as `gaussian: {mean: 0}`, without `learn: true`."
        )


def _assumed(centre: float, spread: float) -> Summary:
    return Summary(centre, spread, _HIDDEN_REACH * spread, _NARROWEST_HIDDEN * spread, constant=False)


def _add_hidden(outline: Outline, found: dict[str, Summary]) -> None:
    """A given weight puts a hidden variable in its child's units. Otherwise its units are free, and its spread is 1."""
    variables = outline.model.variables
    waiting = list(found)
    for child in waiting:
        for index, density in enumerate(variables[child].densities):
            unknown = outline.unknowns.get((child, index))
            supplied = unknown.absent | unknown.fitted if unknown else frozenset()
            for column, node in enumerate(density.inputs):
                weight = float(density.weights[..., column].mean())
                if node.name in found or node in supplied or not weight:
                    continue
                alone = len(density.inputs) == 1 and "mean" not in supplied
                centre = (found[child].centre - float(density.mean.mean())) / weight if alone else 0.0
                spread = found[child].spread / abs(weight)
                reach = _HIDDEN_REACH * (spread + abs(found[child].centre / weight))
                found[node.name] = _assumed(centre, spread)._replace(reach=reach)
                waiting.append(node.name)
    for name, variable in variables.items():
        if variable.role is Role.LINKED:
            found.setdefault(name, _assumed(0.0, _free_spread(outline, name)))


def _free_spread(outline: Outline, name: str) -> float:
    """An earlier fit may have settled on larger units."""
    unknown = outline.unknowns.get((name, 0))
    if not (unknown and "scale" in unknown.fitted):
        return 1.0
    return max(1.0, float(outline.model.variables[name].densities[0].scale.max()))


def values_of(histories: Histories, name: str) -> Floats:
    values = np.concatenate([[], *(each for key, each in histories.columns.items() if variable_of(key) == name)])
    return values.compress(~np.isnan(values))


def is_gaussian(variable: Variable) -> bool:
    return any(isinstance(distribution, Gaussian) for distribution in variable.distributions)


def _summary(variable: Variable, values: Floats, readings: Floats) -> Summary:
    centre = float(np.median(values))
    if variable.feature and variable.feature.scale:
        readings = values  # the raw ones are in other units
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
