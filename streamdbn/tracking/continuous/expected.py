"""What each sensor was expected to read, beside what it did read."""

import math

import numpy as np

from streamdbn.arrays import Records, int_fields
from streamdbn.compiler import Template
from streamdbn.compiler.junction_tree import Scope
from streamdbn.compiler.queries import prediction_of
from streamdbn.config import Config
from streamdbn.native.jit import inline
from streamdbn.native.lanes import Pointer
from streamdbn.tape.lowering import Lowering
from streamdbn.tracking.result_columns import ResultColumns
from streamdbn.tracking.signals.joints import Address

_SENSOR = int_fields(
    "prediction",  # in the pool: its mean, and then its sd
    "value",  # in the pool: the reading, or the feature that is made of it
    "column",  # of its three results
)


def expected_joints(config: Config, age: int) -> list[Scope]:
    return list(map(prediction_of, config.explained))


def list_expected(
    config: Config, template: Template, result_columns: ResultColumns, lowering: Lowering, address: Address
) -> Records:
    """[ages, sensors]."""
    sensors = np.zeros((template.steady_age + 1, len(config.explained)), _SENSOR)
    for age, row in enumerate(sensors):
        for sensor, name in zip(row, config.explained, strict=True):
            sensor["prediction"] = address(age, prediction_of(name))
            sensor["value"] = lowering.value_cell(name)
            sensor["column"] = result_columns.expected[name]
    return sensors


@inline
def report_expected(sensors: Records, age: int, lane: Pointer, lanes: int, result: Pointer) -> None:
    """A reading that is missing is infinite, which the writers take for null."""
    for sensor in sensors[min(age, len(sensors) - 1)]:
        value = lane[sensor.value * lanes]
        result[sensor.column] = lane[sensor.prediction * lanes]
        result[sensor.column + 1] = lane[(sensor.prediction + 1) * lanes]
        result[sensor.column + 2] = math.inf if math.isnan(value) else value
