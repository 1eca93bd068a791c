"""What each sensor read, beside what was expected of it."""

from collections.abc import Iterator

import msgspec
import numpy as np

from streamdbn.arrays import Floats
from streamdbn.config import Config
from streamdbn.config.forecasts import EXPECTED
from streamdbn.fleet.digits import shortened
from streamdbn.fleet.targets import good_states
from streamdbn.model import Role, Variable
from streamdbn.model.network import Feature
from streamdbn.tracking.compiled import CompiledModel

MOST_SENSORS = 256


class Usual(msgspec.Struct):
    """The sensor's mean while the machine is well. It is a range if the mean depends on other states too."""

    when: str
    low: float
    high: float


class SensorChart(msgspec.Struct, omit_defaults=True):
    """Each list has a number for every slice. One that is missing is not finite, and so null in JSON."""

    name: str
    read: list[float]  # of a discrete variable, the state's index
    mean: list[float] = []
    sd: list[float] = []
    states: tuple[str, ...] = ()
    note: str = ""  # how it is derived, if it is not in the reading's own units
    usual: Usual | None = None
    score: float | None = None  # its surprise in the last slice
    stuck: bool = False  # in the last slice


def chart_sensors(compiled: CompiledModel, results: Floats, readings: Floats) -> Iterator[SensorChart]:
    """Of each variable that has been read. `results` are [slices, columns], and `readings` [slices, variables]."""
    good = good_states(compiled.config)
    for variable, own in zip(compiled.config.model.variables.values(), readings.T, strict=True):
        if variable.static:
            continue
        if variable.discrete:
            own = np.where(own >= 0, own, np.nan)  # soft evidence is no reading
        for chart in _charts_of(compiled, variable, results, own):
            chart.usual = None if variable.feature else _usual(compiled.config, variable, good)
            _add_surprise(compiled, chart, results[-1])
            yield chart


def _charts_of(compiled: CompiledModel, variable: Variable, results: Floats, own: Floats) -> Iterator[SensorChart]:
    was_read = np.isfinite(own).any()
    if (first := compiled.result_columns.expected.get(variable.name)) is None:
        if was_read:
            (shown,) = shortened(own)
            yield SensorChart(variable.name, shown, states=variable.states)
        return
    mean, sd, read = results[:, first : first + len(EXPECTED)].T
    feature = variable.feature
    if feature and was_read and not (feature.average or feature.scale):
        # The feature only subtracts something. With that added back, the chart is in the sensor's own units.
        with np.errstate(invalid="ignore"):
            restored = mean + own - read
        yield _with_expected(variable.name, own, restored, sd)
        return
    if feature and was_read:
        (shown,) = shortened(own)
        yield SensorChart(variable.name, shown)
    if np.isfinite(read).any():
        note = _derivation(feature) if feature else ""
        yield _with_expected(variable.name, read, mean, sd, note)


def _with_expected(name: str, read: Floats, mean: Floats, sd: Floats, note: str = "") -> SensorChart:
    shown_read, shown_mean, shown_sd = shortened(read, mean, sd)
    return SensorChart(name, shown_read, shown_mean, shown_sd, note=note)


def _derivation(feature: Feature) -> str:
    steps = [f"change in {feature.source}" if feature.change else feature.source]
    if feature.baseline:
        steps.append("less its baseline")
    if feature.scale:
        steps.append("over its spread")
    if feature.average:
        steps.append(f"averaged over {feature.average:,}")
    return ", ".join(steps)


def _add_surprise(compiled: CompiledModel, chart: SensorChart, result: Floats) -> None:
    columns = compiled.result_columns
    if chart.name in columns.stuck:
        chart.score = float(result[columns.columns["surprise", "sensors", chart.name]])
        chart.stuck = bool(result[columns.stuck[chart.name]])


def _usual(config: Config, variable: Variable, good: dict[str, int]) -> Usual | None:
    """What is expected follows the posterior, so a worn machine reads as expected. This shows how far it has moved."""
    if variable.role is not Role.SENSOR or not variable.densities:
        return None
    density = variable.densities[-1]
    parents = dict.fromkeys(axis.name for axis in density.axes if axis.name in good)
    if not parents:
        return None
    means = density.mean[tuple(good.get(axis.name, slice(None)) for axis in density.axes)]
    when = " and ".join(f"{name} is {config.model.variables[name].states[good[name]]}" for name in parents)
    return Usual(when, float(means.min()), float(means.max()))
