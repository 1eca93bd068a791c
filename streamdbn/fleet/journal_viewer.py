"""The page's view of an entity, from its journal and its stored alerts."""

import dataclasses

import numpy as np

from streamdbn import limits
from streamdbn.config.forecasts import read_expected
from streamdbn.fleet.entity_view import EntityView, Past, view_entity
from streamdbn.fleet.layout import read_layout
from streamdbn.operator.processor import Processor
from streamdbn.publish.alert_events import Event
from streamdbn.tracking.compiled import CompiledModel
from streamdbn.tracking.looks import Extent
from streamdbn.tracking.state import NEVER
from streamdbn.tracking.timing import slice_of
from streamdbn.tracking.tracker import Tracker

MOST_SLICES = 256
_CACHE_BYTES = limits.MIB


class JournalViewer:
    """Owns a second compiled model, which works out every sensor's expected reading. Records do not pay for that."""

    def __init__(self, processor: Processor) -> None:
        """It compiles, so a worker makes it in a thread."""
        running = processor.compiled
        sensors = dict.fromkeys([*running.config.expected, *read_expected(True, running.config.model)])
        config = dataclasses.replace(running.config, expected=tuple(sensors))
        self._compiled = CompiledModel(config, running.descriptor, cache_bytes=_CACHE_BYTES)
        self._alert_encoder = processor.alert_encoder
        layout, sources = read_layout(self._compiled)
        self._sources = sources[: layout.drawn]

    def view(self, tracker: Tracker, entity: str) -> EntityView | None:
        """None if the tracker has no such entity."""
        if entity not in tracker.store.rows:
            return None
        return view_entity(self._compiled, self._sources, entity, self._past(tracker, entity))

    def _past(self, tracker: Tracker, entity: str) -> Past:
        events = self._events(tracker, entity)
        (firing,) = tracker.reader.firing([entity]).tolist()
        journal = tracker.reader.journal(entity, MOST_SLICES, self._compiled)
        if journal is None:
            return self._without_slices(tracker, entity, events, firing)
        # Any slice after the newest looks like a wrong time.
        end = journal.newest + 1
        return Past(journal.numbers[:end], journal.results[:end], journal.readings[:end], events, firing, journal.whole)

    def _events(self, tracker: Tracker, entity: str) -> list[Event]:
        (outcome,) = tracker.reader.look([entity], Extent.LAST_SLICE)
        return self._alert_encoder.events(outcome._replace(alert_events=tracker.reader.alerts(entity)))

    def _without_slices(self, tracker: Tracker, entity: str, events: list[Event], firing: list[bool]) -> Past:
        (reset_at,) = tracker.reader.field([entity], "reset_at").tolist()
        return Past(
            slices=np.zeros(0, np.int64),
            results=np.zeros((0, self._compiled.result_columns.width)),
            readings=np.zeros((0, len(self._compiled.config.model.variables))),
            events=events,
            firing=firing,
            whole=True,
            reset=None if reset_at == NEVER else int(slice_of(self._compiled.timing, reset_at)),
        )
