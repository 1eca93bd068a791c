"""What really happened: from labels in the history, from how its lives ended, and from lives known to have remained."""

import logging
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from streamdbn.arrays import Floats
from streamdbn.config import Config
from streamdbn.config.forecasts import Forecast
from streamdbn.errors import listed
from streamdbn.learning.evaluate.backtest import Backtest
from streamdbn.learning.evaluate.rows import Spans
from streamdbn.learning.history.endings import Target, part_endings
from streamdbn.learning.history.histories import Flags, Histories, carried_forward

log = logging.getLogger("streamdbn")


class Wait(NamedTuple):
    """For each row, about some set of states, or a level, or a labelled fault."""

    until: Floats  # slices until it is there; infinite if that was never seen, and NaN if the row has no label
    lives: Spans  # nothing is known beyond the end of a row's own
    is_failure: bool = False  # whether being there is just the end of a life
    component: str | None = None  # whose lives those are, if not the machine's

    def within(self, slices: float) -> Floats:
        """1 or 0, or NaN where the life ends too soon to say."""
        return np.where(self.until <= slices, 1.0, np.where(self.known_for(slices), 0.0, np.nan))

    def known_for(self, slices: float) -> Flags:
        return np.isfinite(self.until) | (np.isinf(self.until) & (self.lives.left >= slices))


class _Ending(NamedTuple):
    """Of a machine, or of one of its components."""

    target: Target
    failure: Wait


class Truth:
    """Owns the labels and the endings of some histories, and says from them what happened at and after each slice."""

    def __init__(self, config: Config, backtest: Backtest, target: Target | None, remaining: Floats) -> None:
        """`remaining` is each history's slices from its last to the machine's `target`, or NaN if that is not known."""
        self.histories = Spans(backtest.histories.starts)
        self.faults = backtest.faults
        self._model = config.model
        self._columns = backtest.histories.columns
        self._was_read = backtest.readings > 0
        self._part_lives = {name: Spans(backtest.histories.lives(name).starts) for name in config.model.components}
        self._endings = _part_endings(config, backtest.histories, self._part_lives)  # by variable
        if target:
            self._endings[target.variable] = _Ending(target, _wait_for_failure(self.histories, remaining))

    def states(self, name: str, ahead: int = 0) -> Floats | None:
        """[rows]: the label so many slices on, or NaN. None if the variable has no labels."""
        if (labels := self._columns.get(name)) is None:
            return None
        lives = self._lives(name)
        if self._model.variables[name].static:
            return np.fmax.reduceat(labels, lives.firsts).take(lives.owners)
        return np.where(lives.left >= ahead, labels.take(lives.rows + ahead, mode="clip"), np.nan)

    def wait(self, forecast: Forecast, states: Collection[int] = ()) -> Wait | None:
        """For the forecast's level or states, or else for `states`. None if nothing says when it is there."""
        if not forecast.continuous:
            return self._wait_for_states(forecast.variable, forecast.states or states)
        ending = self._endings.get(forecast.variable)
        return ending.failure if ending and forecast.level and ending.target.level == forecast.level.value else None

    def wait_for_fault(self) -> Wait | None:
        """By the column of labels. One holds through the empty slices after it, but not for a later reading."""
        if self.faults is None:
            return None
        faults = carried_forward(self.faults, np.flatnonzero((self.histories.ages == 0) | self._was_read))
        return Wait(np.where(np.isnan(faults), np.nan, self.histories.until(faults == 1)), self.histories)

    def _wait_for_states(self, name: str, states: Collection[int]) -> Wait | None:
        """A label holds until the next."""
        labels = self.states(name)
        ending = self._endings.get(name)
        failure = ending.failure if ending and ending.target.state in states else None
        if labels is None:
            return failure if len(states) == 1 else None
        lives = self._lives(name)
        until = lives.until(np.isin(carried_forward(labels, lives.firsts), list(states)))
        return Wait(np.minimum(until, failure.until) if failure else until, lives)

    def _lives(self, name: str) -> Spans:
        """A forecast is of the part that is fitted now, and says nothing of the next."""
        component = self._model.component_of(name)
        return self._part_lives[component] if component else self.histories


def _wait_for_failure(lives: Spans, remaining: Floats, component: str | None = None) -> Wait:
    until = lives.left + remaining[lives.owners]
    return Wait(np.where(np.isnan(until), np.inf, until), lives, is_failure=True, component=component)


def _part_endings(config: Config, histories: Histories, lives: dict[str, Spans]) -> dict[str, _Ending]:
    targets = part_endings(config.learn, config.model)
    if targets and not histories.failures and not any(rows.any() for rows in histories.renewals.values()):
        # To take it that nothing ever failed would make every firing a false alarm.
        log.warning("Nothing says when %s failed or was replaced. Name that table with --events.", listed(targets))
        return {}
    endings = {}
    for component, target in targets.items():
        remaining = np.where(histories.lives(component).failed, 0, np.nan)
        endings[target.variable] = _Ending(target, _wait_for_failure(lives[component], remaining, component))
    return endings
