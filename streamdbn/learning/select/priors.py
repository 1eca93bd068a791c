"""What a history says of each sensor's normal before any machine has run: how machines differ, and when it is stuck."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from streamdbn.learning.select.choices import Whose
from streamdbn.learning.select.errors import Errors
from streamdbn.learning.select.kinds import changes_in
from streamdbn.learning.select.variation import levels_differ_by, spreads_differ_by, wander_differs
from streamdbn.model import Model
from streamdbn.tracking.normal.settings import SHIFTED_MEMORY

_LEAST_BIAS = 0.1  # after a baseline
# Where the user says that machines differ, whatever the history shows
_ASKED_BIAS = 1.0
_ASKED_SPREAD = 0.3
_BLOCKS = 40
_FEWEST_STUCK = 10
_MOST_STUCK = 300

Settings = dict[str, Any]  # of one sensor, under `surprise.normal.sensors`


def priors_of(model: Model, errors: Errors, whose: Whose | None, fine: Collection[str]) -> dict[str, Settings]:
    """The `fine` sensors are those that can be told to be stuck."""
    sensors = {}
    for k, name in enumerate(errors.sensors):
        sensors[name] = _differences(model, errors, k, whose)
        sensors[name]["stuck"] = _stuck_after(errors, k) if name in fine else 0
        sensors[name]["baseline_within"] = errors.baselines.get(name)
    # Machines whose dynamics differ in one sensor are not of one kind, and may differ so in any.
    differing = [k for k, settings in enumerate(sensors.values()) if settings["spread"]]
    if any(wander_differs(errors.standard(k), errors.histories.owners, SHIFTED_MEMORY) for k in differing):
        for k in differing:
            sensors[errors.sensors[k]]["wanders"] = True
    return sensors


def _differences(model: Model, errors: Errors, k: int, whose: Whose | None) -> Settings:
    if whose == Whose.FLEET:
        return {"bias": 0.0, "spread": 0.0}
    standard = errors.standard(k)
    owners = errors.histories.owners
    modes = np.zeros_like(owners) if errors.modes is None else errors.modes
    by_mode = [np.where(modes == mode, standard, np.nan) for mode in np.unique(modes)]
    bias = max(levels_differ_by(values, owners) for values in by_mode)
    spread = max(spreads_differ_by(values, owners) for values in by_mode)
    feature = model.variables[errors.sensors[k]].feature
    if feature and feature.baseline:
        bias = max(bias, _LEAST_BIAS)
    if whose == Whose.OWN:
        return {"bias": max(bias, _ASKED_BIAS), "spread": max(spread, _ASKED_SPREAD)}
    return {"bias": bias, "spread": spread}


def _stuck_after(errors: Errors, k: int) -> int:
    """A run of equal readings that a healthy sensor does not have; or 0, if it has long ones."""
    readings = errors.histories.columns[errors.sensors[k]]
    # Zero is what a machine at rest reads, and is never stuck.
    readings = np.where(readings == 0, np.nan, readings)
    repeats = changes_in(readings, errors.histories.owners) == 0
    if len(repeats) < _BLOCKS or repeats.all():
        return 0
    runs = np.diff(np.flatnonzero(np.r_[True, ~repeats, True]))
    longest = [block.max() for block in np.array_split(runs, min(_BLOCKS, len(runs)))]
    # The few longest may be faults. If readings repeated by chance alone, one run in 1e9 would be this long.
    usual = np.minimum(runs, np.quantile(longest, 0.9))
    by_chance = math.log(1e-9) / math.log(max(1 - 1 / usual.mean(), 1e-9))
    stuck = math.ceil(max(_FEWEST_STUCK, 3 * usual.max(), by_chance))
    return 0 if stuck > _MOST_STUCK else stuck
