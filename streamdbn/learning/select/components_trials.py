"""Runs a plant's model over histories, and chooses the level of each component's alert from what it forecast."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from streamdbn.arrays import Floats
from streamdbn.inference.engine import Engine
from streamdbn.learning.fit.em_network import padded
from streamdbn.learning.history.histories import Histories, PartLives
from streamdbn.model import Model
from streamdbn.native.lanes import WIDE

USUAL_LEVEL = 0.5
_HOLDS = (1, 2)  # the longer rides out a wild reading
_LEVELS = (0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
_CLEAR_SHARE = 0.2  # of the level that raises the alert
_LEAD_SHARE = 0.25  # of the horizon: the notice that counts as a warning
_EARLIEST = 3  # horizons before a failure: an earlier firing is a false alarm, unless the part is half worn by then
_MISS_COST = 2  # false alarms
_MOST_ON = 0.1  # of the slices that are so early: an alert that is always on would miss nothing


class Trial(NamedTuple):
    """What an alert did at one level."""

    level: float
    hold: int
    failures: int
    warned: int
    firings: int
    false_alarms: int
    false_share: float = 0.0  # of the slices in which a firing would be false, those in which it was on

    @property
    def clear(self) -> float:
        return round(_CLEAR_SHARE * self.level, 3)

    @property
    def mistakes(self) -> int:
        return _MISS_COST * (self.failures - self.warned) + self.false_alarms


def lead_of(horizon: int) -> int:
    return max(round(_LEAD_SHARE * horizon), 1)


def stage_chances(model: Model, histories: Histories, names: Iterable[str], smoothed: bool) -> dict[str, Floats]:
    """[rows, stages], for each of these variables."""
    engine = Engine(model, list(names))
    columns = {name: values for name, values in histories.columns.items() if name in model.variables}
    lengths = histories.lengths
    found = {name: np.empty((len(histories.numbers), len(model.variables[name].states))) for name in engine.variables}
    by_length = np.argsort(lengths)
    for group in np.split(by_length, range(WIDE, len(by_length), WIDE)):
        ages = np.arange(lengths[group].max())
        rows = histories.starts[group, None] + ages
        real = ages < lengths[group, None]
        readings = {name: padded(values, rows, real) for name, values in columns.items()}
        result = engine.smooth(readings) if smoothed else engine.filter(readings)
        for name, chances in found.items():
            chances[rows[real]] = result.posterior[name][real]
    return found


def failure_chances(model: Model, histories: Histories, name: str, stages: Floats, horizon: int) -> Floats:
    """[rows]: of reaching the last stage within the horizon. An attribute that is not known is at its first state."""
    transitions = (model.as_written or model).variables[name].distributions[-1]
    within = np.linalg.matrix_power(transitions.packed(), horizon)[..., -1]
    cells = tuple(histories.held(histories.columns[axis.name], 0).astype(int) for axis in transitions.axes[:-1])
    chances: Floats = (stages * within[cells]).sum(axis=1)
    return chances


def best_trial(chances: Floats, histories: Histories, component: str, horizon: int, wear_slices: float) -> Trial:
    """One mistake more or fewer is chance. Of the levels so near the best, the middle one with least hold wins."""
    lives = histories.lives(component)
    earliest = max(_EARLIEST * horizon, wear_slices / 2)
    tried = [_trial(level, hold, chances, lives, lead_of(horizon), earliest) for hold in _HOLDS for level in _LEVELS]
    usable = [trial for trial in tried if trial.false_share <= _MOST_ON] or tried[-1:]
    fewest = min(trial.mistakes for trial in usable)
    good = [trial for trial in usable if trial.mistakes <= fewest + 1]
    quickest = [trial for trial in good if trial.hold == good[0].hold]
    return quickest[len(quickest) // 2]


def untried() -> Trial:
    return Trial(USUAL_LEVEL, 1, 0, 0, 0, 0)


def _trial(level: float, hold: int, chances: Floats, part_lives: PartLives, lead: int, earliest: float) -> Trial:
    starts, failed = part_lives
    rows = np.arange(len(chances))
    lives = np.repeat(np.arange(len(failed)), np.diff(starts))
    is_first = rows == starts[lives]
    recent = np.array([np.roll(chances, lag) for lag in range(hold)])
    raised = recent.min(axis=0) >= level
    decided = raised | (recent.max(axis=0) <= _CLEAR_SHARE * level) | is_first
    on = raised[np.maximum.accumulate(np.where(decided, rows, 0))]
    fires = on & (is_first | ~np.roll(on, 1))
    slices_left = starts[lives + 1] - 1 - rows
    deadlines = (starts[1:] - 1 - lead)[failed]
    warned = on[deadlines.clip(min=0)] & (deadlines >= starts[:-1][failed])
    early = slices_left > earliest
    false_share = float(on[early].mean()) if early.any() else 0.0
    return Trial(
        level, hold, int(failed.sum()), int(warned.sum()), int(fires.sum()), int(fires[early].sum()), false_share
    )
