"""Each sensor's surprise, read off what a slice's tape has left in a lane of the pool: the joint of its parents or,
for a sensor with continuous parents or children, its prediction.

A reading's surprise is minus its log likelihood, less what that is on average, which is the entropy. With
`surprise.normal`, the predictions go to `tracking.normal` in place of that.
"""

import math
from typing import NamedTuple

import numpy as np

from streamdbn.arrays import Floats, Record, Records, int_fields
from streamdbn.compiler import Template
from streamdbn.compiler.junction_tree import Scope, cells
from streamdbn.compiler.queries import prediction_of
from streamdbn.config import Config
from streamdbn.limits import MOST_SURPRISE
from streamdbn.model import Distribution, Role, Table
from streamdbn.native.jit import inline
from streamdbn.native.lanes import Pointer, copy, pointer, shift
from streamdbn.native.records import records_of
from streamdbn.tape.density import density_at, log2_density_of_one
from streamdbn.tape.lowering import Lowering
from streamdbn.tape.operations import EVIDENCE
from streamdbn.tracking.normal.memory import HEADER_WIDTH, header_of, own_of, recent_of, sensor_start, sensor_width
from streamdbn.tracking.normal.settings import Normal, count_modes, read_normal
from streamdbn.tracking.normal.watching import is_stuck, watch
from streamdbn.tracking.result_columns import ResultColumns
from streamdbn.tracking.signals.joints import Address

# Places among a prediction's cells
_PREDICTED_SD = 1
_PREDICTED_SURPRISE = 2

_SENSOR = int_fields(
    "variable",  # its evidence column
    "linked",
    "prediction",  # in the pool: its mean, sd and surprise. For a linked sensor, or one with its own normal
    "joint",  # in the pool
    "cells",  # of the joint
    "value",  # in the pool: the reading, or the feature that is made of it
    "reading",  # in the pool
    "states",  # 0 for a continuous sensor
    "parameters",  # in the scorer's numbers: its packed density, or the surprisal of each state
    "entropies",  # in the scorer's numbers
    "stuck_column",  # of the results
    "expected_column",  # of the results, for a sensor with its own normal
)
# What is remembered of each sensor. `run` counts equal readings in a row.
_MEMORY = np.dtype([("score", np.float64), ("last_reading", np.float64), ("run", np.float64)])
_REMEMBERED = _MEMORY.itemsize // 8
_memory_at = records_of(_MEMORY)
_LN2 = math.log(2)


class Scorer(NamedTuple):
    """All that surprise needs and that does not depend on the entity."""

    sensors: Records  # [ages, sensors]
    numbers: Floats
    memory: int
    stuck: int
    column: int  # of the overall score; the sensors' follow
    normal: Normal
    mode: int  # in the pool: the state of the regime by which normals are kept apart


def remembered_parts(config: Config) -> dict[str, int]:
    """The names and widths of the parts of what an entity remembers for surprise, which lie end to end."""
    if not config.surprise.normal:
        return {f"surprise {name}": _REMEMBERED for name in config.scored}
    width = sensor_width(count_modes(config))
    return {"normal": HEADER_WIDTH} | {f"normal {name}": width for name in config.scored}


def _distributions(config: Config, template: Template, age: int) -> list[Distribution]:
    return list(filter(None, (template.network.variables[name].distribution_at(age) for name in config.scored)))


def _is_predicted(config: Config, name: str) -> bool:
    return bool(config.surprise.normal) or config.model.variables[name].role is Role.LINKED


def surprise_joints(config: Config, template: Template, age: int) -> list[Scope]:
    return [
        prediction_of(name) if _is_predicted(config, name) else distribution.axes
        for name, distribution in zip(config.scored, _distributions(config, template, age), strict=True)
    ]


def new_scorer(
    config: Config, template: Template, result_columns: ResultColumns, lowering: Lowering, address: Address
) -> Scorer:
    columns = lowering.columns
    sensors = np.zeros((template.steady_age + 1, len(config.scored)), _SENSOR)
    numbers = [np.zeros(0)]
    end = 0
    for age, row in enumerate(sensors):
        for sensor, name, distribution in zip(row, config.scored, _distributions(config, template, age), strict=True):
            column = columns.number[name]
            sensor["variable"] = column
            sensor["reading"] = EVIDENCE + columns.sources[column]
            sensor["value"] = lowering.features.get(name, sensor["reading"])
            sensor["states"] = columns.states[column]
            sensor["stuck_column"] = result_columns.stuck[name]
            sensor["linked"] = config.model.variables[name].role is Role.LINKED
            sensor["expected_column"] = result_columns.expected.get(name, 0)
            if _is_predicted(config, name):
                sensor["prediction"] = address(age, prediction_of(name))
                continue
            sensor["joint"] = address(age, distribution.axes)
            sensor["cells"] = cells(distribution.axes, template.sizes)
            parameters = distribution.surprisal() if isinstance(distribution, Table) else distribution.packed()
            for field, part in [("parameters", parameters), ("entropies", distribution.entropy())]:
                sensor[field] = end
                numbers.append(part.ravel())
                end += part.size
    overall = result_columns.columns.get(("surprise", "overall"), 0)
    regime = config.surprise.normal.by if config.surprise.normal else None
    mode = 0 if regime is None else lowering.value_cell(regime)
    surprise = config.surprise
    return Scorer(sensors, np.concatenate(numbers), surprise.memory, surprise.stuck, overall, read_normal(config), mode)


@inline
def _surprise(sensor: Record, numbers: Pointer, value: float, lane: Pointer, lanes: int) -> float:
    parameters = shift(numbers, sensor.parameters)
    entropies = shift(numbers, sensor.entropies)
    total = 0.0
    for cell in range(sensor.cells):
        if sensor.states:
            surprisal = parameters[cell * sensor.states + int(value)]
        else:
            surprisal = -_LN2 * log2_density_of_one(density_at(parameters, cell), value)
        total += lane[(sensor.joint + cell) * lanes] * min(surprisal - entropies[cell], MOST_SURPRISE)
    return total


@inline
def _is_stuck(scorer: Scorer, sensor: Record, run: float) -> bool:
    return bool(0 < scorer.stuck <= run and not sensor.states)


@inline
def _observe(normal: Normal, sensors: Records, lane: Pointer, lanes: int) -> None:
    for k, sensor in enumerate(sensors):
        seen = normal.observations[k]
        seen.reading = lane[sensor.reading * lanes]
        seen.value = lane[sensor.value * lanes]
        seen.mean = lane[sensor.prediction * lanes]
        seen.sd = lane[(sensor.prediction + _PREDICTED_SD) * lanes]


@inline
def score(
    scorer: Scorer, age: int, lane: Pointer, lanes: int, before: Pointer, after: Pointer, was_reset: bool
) -> None:
    """Takes what is remembered through one slice. `was_reset` says whether a reset came before its history."""
    sensors = scorer.sensors[min(age, len(scorer.sensors) - 1)]
    normal = scorer.normal
    if len(normal.sensors):
        _observe(normal, sensors, lane, lanes)
        copy(before, after, sensor_start(normal.modes, len(sensors)))
        mode = int(lane[scorer.mode * lanes]) if normal.modes > 1 else 0
        watch(normal, after, age, mode, was_reset)
        return
    for k in range(len(sensors)):
        sensor = sensors[k]
        old = _memory_at(before, k)
        new = _memory_at(after, k)
        value = lane[sensor.value * lanes]
        is_soft = sensor.states > 0 and value < 0
        if math.isnan(value) or is_soft:
            new.score = old.score
            new.last_reading = old.last_reading
            new.run = old.run
            continue
        reading = lane[sensor.reading * lanes]
        run = min(old.run + 1, max(scorer.stuck, 1)) if reading == old.last_reading else 1.0
        if _is_stuck(scorer, sensor, run):
            found = MOST_SURPRISE
        elif sensor.linked:
            found = lane[(sensor.prediction + _PREDICTED_SURPRISE) * lanes]
        else:
            found = _surprise(sensor, pointer(scorer.numbers), value, lane, lanes)
        new.score = old.score + (found - old.score) / scorer.memory
        new.last_reading = reading
        new.run = run


@inline
def _report_own_normal(scorer: Scorer, remembered: Pointer, result: Pointer) -> None:
    """The expected readings are there already, as the model has them. They become the machine's own."""
    normal = scorer.normal
    result[scorer.column] = header_of(remembered).overall
    for k, sensor in enumerate(scorer.sensors[0]):
        recent = recent_of(remembered, normal.modes, k)
        own = own_of(remembered, normal.modes, k)
        result[scorer.column + 1 + k] = recent.score
        result[sensor.stuck_column] = is_stuck(normal.sensors[k], recent)
        expected = shift(result, sensor.expected_column)
        expected[0] += recent.baseline + own.bias
        expected[1] *= math.sqrt(1.0 + own.variance)
        if normal.sensors[k].warm_up and not math.isinf(expected[2]):
            expected[2] = recent.last_reading


@inline
def report_scores(scorer: Scorer, remembered: Pointer, result: Pointer) -> None:
    """A linked variable that has never been read is hidden state, and has no part in the overall score."""
    if len(scorer.normal.sensors):
        _report_own_normal(scorer, remembered, result)
        return
    count = 0
    total = 0.0
    highest = -math.inf
    for k, sensor in enumerate(scorer.sensors[0]):
        memory = _memory_at(remembered, k)
        result[scorer.column + 1 + k] = memory.score
        result[sensor.stuck_column] = _is_stuck(scorer, sensor, memory.run)
        if memory.run or not sensor.linked:
            count += 1
            total += memory.score
            highest = max(highest, memory.score)
    result[scorer.column] = max(highest, total / math.sqrt(count)) if count else 0.0
