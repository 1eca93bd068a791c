"""The config's `surprise.normal`, in the form that compiled code takes."""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from streamdbn.arrays import Floats, Records, int_fields
from streamdbn.config import Config
from streamdbn.model.features import centring_readings

SUDDEN_MEMORY = 3
SHIFTED_MEMORY = 10


class Sign(IntEnum):
    """The ways in which errors show a change. The first two are also judged for all sensors as one."""

    SUDDEN = 0
    NOISY = 1
    SHIFTED = 2
    CREEPING = 3


_SIZES = ("bias", "most_bias", "spread", "drift", "fastest_drift")
_SENSOR = np.dtype(
    [
        *int_fields("stuck", "wanders", "warm_up", "is_counter").descr,
        *[(name, np.float64) for name in (*_SIZES, "lowest", "highest")],
    ]
)
# `value` is what the model describes, and is NaN if that is missing. `mean` and `sd` are its prediction.
_OBSERVATION = np.dtype([(name, np.float64) for name in ("reading", "value", "mean", "sd", "error")])


class Normal(NamedTuple):
    """All that is the same for every entity, and room for one slice."""

    sensors: Records  # none, if the config has no `normal`
    limits: Floats  # [sensors + 1, signs]; the last row is of all sensors together
    modes: int
    first_steady_age: int
    noisy_memory: int
    slow_memory: int
    raise_at: float
    clear_at: float
    observations: Records  # [sensors]
    signs: Floats  # as `limits`


def count_modes(config: Config) -> int:
    normal = config.surprise.normal
    return len(config.model.variables[normal.by].states) if normal and normal.by is not None else 1


def read_normal(config: Config) -> Normal:
    given = config.surprise.normal
    entries = given.sensors if given else {}
    sensors = np.zeros(len(entries), _SENSOR)
    limits = np.ones((len(entries) + 1, len(Sign)))
    for k, (name, entry) in enumerate(entries.items()):
        variable = config.model.variables[name]
        sensor = sensors[k]
        for field in ("stuck", "wanders", *_SIZES):
            sensor[field] = getattr(entry, field)
        sensor["warm_up"] = centring_readings(variable)
        sensor["is_counter"] = bool(variable.feature and variable.feature.change)
        sensor["lowest"], sensor["highest"] = entry.baseline_within or (-math.inf, math.inf)
        limits[k] = entry.limits
    if given:
        limits[-1, : len(given.together)] = given.together
    overall = [alert for alert in config.alerts.values() if alert.subject.path == ("surprise", "overall")]
    raise_at, clear_at = min(((alert.raise_at, alert.clear_at) for alert in overall), default=(math.inf, math.inf))
    return Normal(
        sensors=sensors,
        limits=limits,
        modes=count_modes(config),
        first_steady_age=max(len(variable.distributions) for variable in config.model.variables.values()) - 1,
        noisy_memory=config.surprise.memory,
        slow_memory=given.slow_memory if given else 0,
        raise_at=raise_at,
        clear_at=clear_at,
        observations=np.zeros(len(entries), _OBSERVATION),
        signs=np.zeros_like(limits),
    )
