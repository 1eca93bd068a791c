"""The config's alerts, in the form that compiled code takes."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from streamdbn.arrays import Floats, Ints, Records, int_fields
from streamdbn.config import Config
from streamdbn.native.jit import shared
from streamdbn.tracking.result_columns import ResultColumns


class Watched(IntEnum):
    PROBABILITY = 0
    LIFE = 1
    SURPRISE = 2
    SILENT = 3
    VALUE = 4
    REMOVED = 5  # an alert that the config once had


_RULE = np.dtype(
    [
        *int_fields("watched", "column", "hold", "explained_slices", "after").descr,
        ("sign", np.int64),  # -1 if a lower value is worse
        ("raise_at", np.float64),
        ("clear_at", np.float64),
    ]
)


class AlertRules(NamedTuple):
    alerts: Records  # the config's, and then those that it no longer has
    configured: int
    watches_silence: bool
    sensors: Ints  # the evidence columns that can be drivers


def read_rules(config: Config, columns: ResultColumns, names: Sequence[str]) -> AlertRules:
    """`names` are the config's alerts, and then any others that stored rows may have."""
    rules = np.zeros(len(names), _RULE)
    rules["watched"] = Watched.REMOVED
    for rule, (name, alert) in zip(rules, config.alerts.items(), strict=False):
        rule["watched"] = Watched[alert.subject.kind.upper()]
        rule["column"] = columns.watched.get(name, 0)
        rule["hold"] = alert.hold
        rule["explained_slices"] = alert.explained_slices
        rule["after"] = alert.after
        rule["sign"] = -1 if alert.falling else 1
        rule["raise_at"] = alert.raise_at
        rule["clear_at"] = alert.clear_at
    variables = config.model.variables.values()
    sensors = [column for column, variable in enumerate(variables) if variable.reported and variable.distributions]
    if not rules["explained_slices"].any():
        sensors = []
    return AlertRules(rules, len(config.alerts), bool(rules["after"].any()), np.array(sensors, np.int64))


@shared
def value_of(watched: int, column: int, results: Floats) -> float:
    """What a rule compares with its levels. From Python, `results` may be [columns, posteriors]."""
    value: float = results[column]
    if watched == Watched.PROBABILITY:
        complement: float = results[column + 1]
        return value / (value + complement)
    return value
