"""Replays the history under the finished config, for the alerts that it would have raised."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamdbn.arrays import Floats, Ints
from streamdbn.config import Config
from streamdbn.files.parts import History
from streamdbn.files.playback import Playback, Progress
from streamdbn.operator.stream import Operator
from streamdbn.publish.alert_events import Event
from streamdbn.publish.posteriors import Posteriors


class Span(NamedTuple):
    """Some slices of one machine."""

    entity: str
    first: int
    last: int


@dataclass
class Firing:
    event: Event  # that raised the alert
    resolved: int | None = None  # the slice


@dataclass(frozen=True)
class Rehearsal:
    firings: list[Firing]
    shown: Span
    slices: Ints  # those of `shown` that have readings
    numbers: Floats  # [slices, the config's numbers]


def rehearse(config: Config, history: History, shown: Span, progress: Progress) -> Rehearsal:
    """Keeps every alert, but the posteriors of one span only."""
    firings: list[Firing] = []
    on: dict[tuple[str, str], Firing] = {}
    slices = [np.zeros(0, np.int64)]
    numbers = [np.zeros((0, len(config.numbers)))]
    for output in Playback(Operator(config), history).run(progress):
        for event in output.events:
            if event.state == "firing":
                firings.append(Firing(event))
                on[event.alert, event.entity] = firings[-1]
            else:
                on.pop((event.alert, event.entity)).resolved = event.slice
        for part in output.parts:
            rows = _rows_within(part, shown)
            slices.append(part.slices[rows])
            numbers.append(part.results[rows][:, [number.column for number in part.schema.numbers]])
    # A slice that was revised has several rows, and the last counts.
    distinct, last_rows = np.unique(np.concatenate(slices)[::-1], return_index=True)
    return Rehearsal(firings, shown, distinct, np.concatenate(numbers)[::-1][last_rows])


def _rows_within(part: Posteriors, span: Span) -> Ints:
    rows = np.flatnonzero((part.slices >= span.first) & (part.slices <= span.last))
    return rows[[part.names[index] == span.entity for index in part.name_indices[rows].tolist()]] if len(rows) else rows
