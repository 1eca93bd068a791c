"""Marks, in a fleet's slices, where each component was renewed and which of its lives ended in failure."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from streamdbn.config import Time
from streamdbn.files.events import GRACE, WHOLE, Event
from streamdbn.learning.history.histories import Ending, Histories


def with_events(histories: Histories, events: Sequence[Event], time: Time) -> Histories:
    """A part is new in the slice of its event, so a failure ends its life in the slice before."""
    marker = _Marker(histories)
    for event in events:
        number = (event.time - time.offset) // (time.slice or 1)
        if event.entity not in marker.own_histories:
            continue
        if event.component != WHOLE:
            marker.mark_part(event, number)
        elif event.failed:
            marker.mark_machine(event.entity, number)
    for component, failures in marker.failures.items():
        # One job that was entered twice would be a part that failed in its first slice.
        failures &= ~marker.renewals.get(component, np.False_)
    return dataclasses.replace(histories, renewals=marker.renewals, failures=marker.failures)


class _Marker:
    """Owns the marks so far."""

    def __init__(self, histories: Histories) -> None:
        self._histories = histories
        self._size = len(histories.numbers)
        self._is_read = histories.was_read()
        self.own_histories: dict[str, list[int]] = {}
        for history, entity in enumerate(histories.entities):
            self.own_histories.setdefault(entity, []).append(history)
        self.renewals = {component: rows.copy() for component, rows in histories.renewals.items()}
        self.failures = {component: np.zeros(self._size, bool) for component in [WHOLE, *self.renewals]}

    def mark_part(self, event: Event, number: int) -> None:
        if event.component not in self.renewals:
            self.renewals[event.component] = np.zeros(self._size, bool)
            self.failures[event.component] = np.zeros(self._size, bool)
        for history in self.own_histories[event.entity]:
            start, end = self._histories.starts[history : history + 2]
            numbers = self._histories.numbers[start:end]
            row = start + np.searchsorted(numbers, number)
            if numbers[0] <= number <= numbers[-1]:
                self.renewals[event.component][row] = True
            if event.failed and row > start and self._was_watched(history, number):
                self.failures[event.component][row - 1] = True

    def mark_machine(self, entity: str, number: int) -> None:
        histories = self._histories
        ended = [
            history
            for history in self.own_histories[entity]
            if histories.endings[history] == Ending.RESET
            and histories.numbers[histories.starts[history + 1] - 1] <= number
        ]
        if ended and self._was_watched(ended[-1], number):
            self.failures[WHOLE][histories.starts[ended[-1] + 1] - 1] = True

    def _was_watched(self, history: int, number: int) -> bool:
        """A failure long after a history's last reading says nothing of how that reading looked."""
        start, end = self._histories.starts[history : history + 2]
        numbers = self._histories.numbers[start:end]
        interval = (numbers[-1] - numbers[0] + 1) / max(self._is_read[start:end].sum(), 1)
        return bool(number - numbers[-1] <= GRACE * interval)
