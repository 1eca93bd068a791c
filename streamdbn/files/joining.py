"""Joins a plant's events and attributes to its telemetry, as the records that a live stream would have held."""

import heapq
from collections.abc import Iterable, Iterator, Mapping

import msgspec

from streamdbn.config import Config
from streamdbn.durations import format_time
from streamdbn.files.attributes import AttributeTable
from streamdbn.files.events import WHOLE, Event, EventTable, Span
from streamdbn.files.parts import History, first_position
from streamdbn.files.sorting import Sorted

_ENDS_HISTORY = (b'"reset":true', b'"delete":true')  # as a standard flat record spells them


class Join:
    """Owns the two tables. It reads them at once, so that a fault in either stops a command before any work."""

    def __init__(self, history: History, config: Config, max_gap: int) -> None:
        """A gap of more than `max_gap` slices begins a new history."""
        events, attributes = history.tables
        self._time = config.time
        self._longest_gap = max_gap * (config.time.slice or 1)
        self._first_position = first_position(len(history.parts))
        self._events = events and EventTable(events, config.time, config.file, config.input, config.model.components)
        self._attributes = attributes and AttributeTable(attributes, config.input)
        fields = self._attributes.fields(config) if self._attributes else {}
        self._openings = {entity: msgspec.json.encode(own)[:-1] + b"," for entity, own in fields.items() if own}
        self.applied: list[Event] | None = None  # once the telemetry has been read, if there is a table of events

    def joined(self, records: Iterable[Sorted], spans: Mapping[str, Span]) -> Iterator[Sorted]:
        """Both are in order of time."""
        if self._events:
            self.applied = self._events.within(spans)
            # Readings at the very time of an event are of the new part; but they end the life of a whole machine.
            renewals = [self._as_reset(event) for event in self.applied if event.component != WHOLE]
            resets = [self._as_reset(event) for event in self.applied if event.component == WHOLE]
            records = heapq.merge(renewals, records, resets, key=lambda each: each.time)
        if self._attributes:
            self._attributes.name_mismatches(spans)
        return self._with_attributes(records) if self._openings else iter(records)

    def _as_reset(self, event: Event) -> Sorted:
        time = format_time(event.time) if self._time.slice else event.time
        record = msgspec.json.encode({"entity": event.entity, "time": time, "reset": event.component or True})
        return Sorted(event.time, event.entity, self._first_position + event.line, record, record)

    def _with_attributes(self, records: Iterable[Sorted]) -> Iterator[Sorted]:
        """In the first record of each history that has a reading. The record's own fields come later, and so win."""
        told: dict[str, int] = {}  # the time of each entity's last record, while its history has its attributes
        for each in records:
            is_event = each.position >= self._first_position
            if any(flag in each.record for flag in _ENDS_HISTORY):
                told.pop(each.entity, None)
            elif each.entity in self._openings and not is_event:
                before = told.get(each.entity)
                told[each.entity] = each.time
                if before is None or each.time - before >= self._longest_gap:
                    each = each._replace(record=self._openings[each.entity] + each.record[1:])
            yield each
