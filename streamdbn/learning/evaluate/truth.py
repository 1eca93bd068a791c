"""What really happened: from labels in the history, from `learn.ends_in`, and from lives known to have remained."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdbn.arrays import Floats
from streamdbn.config.forecasts import Forecast
from streamdbn.learning.evaluate.backtest import carried_forward
from streamdbn.learning.history.endings import Target
from streamdbn.learning.history.histories import Histories
from streamdbn.model import Model


class Wait(NamedTuple):
    """For each row, about some set of states, or a level."""

    until: Floats  # slices until it is in one of them; infinite if that was never seen
    watched: Floats  # slices until the history ends

    def within(self, slices: float) -> Floats:
        """1 or 0, or NaN where the history ends too soon to say."""
        return np.where(self.until <= slices, 1.0, np.where(self.known_for(slices), 0.0, np.nan))

    def known_for(self, slices: float) -> NDArray[np.bool_]:
        return np.isfinite(self.until) | (self.watched >= slices)


class Truth:
    """Owns the labels and the endings of some histories, and says from them what happened at and after each slice."""

    def __init__(self, model: Model, histories: Histories, target: Target | None, remaining: Floats) -> None:
        """`remaining` is each history's slices from its last to the `target`, or NaN if that is not known."""
        self._model = model
        self._histories = histories
        self._target = target
        self._remaining = remaining
        self._owners = histories.owners
        self._rows = np.arange(len(histories.numbers))
        last_rows = histories.starts[1:] - 1
        self._watched = (last_rows[self._owners] - self._rows).astype(float)

    def states(self, name: str, ahead: int = 0) -> Floats | None:
        """[rows]: the label so many slices on, or NaN. None if the variable has no labels."""
        if (labels := self._histories.columns.get(name)) is None:
            return None
        if self._model.variables[name].static:
            return np.fmax.reduceat(labels, self._histories.starts[:-1]).take(self._owners)
        return np.where(self._watched >= ahead, labels.take(self._rows + ahead, mode="clip"), np.nan)

    def wait(self, forecast: Forecast, states: Collection[int] = ()) -> Wait | None:
        """For the forecast's level or states, or else for `states`. None if nothing says when it is there."""
        if not forecast.continuous:
            return self._wait_for_states(forecast.variable, forecast.states or states)
        if forecast.level is None or self._target != Target(forecast.variable, level=forecast.level.value):
            return None
        until = self._watched + self._remaining[self._owners]
        return Wait(np.where(np.isnan(until), np.inf, until), self._watched)

    def _wait_for_states(self, name: str, states: Collection[int]) -> Wait | None:
        """A label holds until the next."""
        labels = self.states(name)
        target = self._target
        ends_there = target is not None and target.variable == name and target.state in states
        if labels is None and not (ends_there and len(states) == 1):
            return None
        until = np.full(len(self._rows), np.inf)
        if labels is not None:
            inside = np.isin(carried_forward(labels, self._histories.starts[:-1]), list(states))
            rows_inside = np.where(inside, self._rows, np.inf)
            next_inside = np.minimum.accumulate(rows_inside[::-1])[::-1]
            until = next_inside - self._rows
            until[until > self._watched] = np.inf
        if ends_there:
            until = np.fmin(until, self._watched + self._remaining[self._owners])
        return Wait(until, self._watched)
