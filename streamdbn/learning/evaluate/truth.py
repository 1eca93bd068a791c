"""What really happened: from labels in the history, from `learn.ends_in`, and from lives known to have remained."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from streamdbn.arrays import Floats
from streamdbn.config.forecasts import Forecast
from streamdbn.learning.evaluate.backtest import Backtest
from streamdbn.learning.evaluate.rows import Flags, Spans, carried_forward
from streamdbn.learning.history.endings import Target
from streamdbn.model import Model


class Wait(NamedTuple):
    """For each row, about some set of states, or a level, or a labelled fault."""

    until: Floats  # slices until it is there; infinite if that was never seen, and NaN if the row has no label
    lives: Spans  # nothing is known beyond the end of a row's own

    def within(self, slices: float) -> Floats:
        """1 or 0, or NaN where the life ends too soon to say."""
        return np.where(self.until <= slices, 1.0, np.where(self.known_for(slices), 0.0, np.nan))

    def known_for(self, slices: float) -> Flags:
        return np.isfinite(self.until) | (np.isinf(self.until) & (self.lives.left >= slices))


class Truth:
    """Owns the labels and the endings of some histories, and says from them what happened at and after each slice."""

    def __init__(self, model: Model, backtest: Backtest, target: Target | None, remaining: Floats) -> None:
        """`remaining` is each history's slices from its last to the `target`, or NaN if that is not known."""
        self.histories = Spans(backtest.histories.starts)
        self.faults = backtest.faults
        self._model = model
        self._columns = backtest.histories.columns
        self._was_read = backtest.readings > 0
        self._target = target
        self._remaining = remaining

    def states(self, name: str, ahead: int = 0) -> Floats | None:
        """[rows]: the label so many slices on, or NaN. None if the variable has no labels."""
        if (labels := self._columns.get(name)) is None:
            return None
        histories = self.histories
        if self._model.variables[name].static:
            return np.fmax.reduceat(labels, histories.firsts).take(histories.owners)
        return np.where(histories.left >= ahead, labels.take(histories.rows + ahead, mode="clip"), np.nan)

    def wait(self, forecast: Forecast, states: Collection[int] = ()) -> Wait | None:
        """For the forecast's level or states, or else for `states`. None if nothing says when it is there."""
        if not forecast.continuous:
            return self._wait_for_states(forecast.variable, forecast.states or states)
        if forecast.level is None or self._target != Target(forecast.variable, level=forecast.level.value):
            return None
        return Wait(self._until_target(), self.histories)

    def wait_for_fault(self) -> Wait | None:
        """By the column of labels. One holds through the empty slices after it, but not for a later reading."""
        if self.faults is None:
            return None
        faults = carried_forward(self.faults, np.flatnonzero((self.histories.ages == 0) | self._was_read))
        return Wait(np.where(np.isnan(faults), np.nan, self.histories.until(faults == 1)), self.histories)

    def _wait_for_states(self, name: str, states: Collection[int]) -> Wait | None:
        """A label holds until the next."""
        labels = self.states(name)
        target = self._target
        ends_there = target is not None and target.variable == name and target.state in states
        if labels is None:
            return Wait(self._until_target(), self.histories) if ends_there and len(states) == 1 else None
        until = self.histories.until(np.isin(carried_forward(labels, self.histories.firsts), list(states)))
        return Wait(np.minimum(until, self._until_target()) if ends_there else until, self.histories)

    def _until_target(self) -> Floats:
        until = self.histories.left + self._remaining[self.histories.owners]
        return np.where(np.isnan(until), np.inf, until)
