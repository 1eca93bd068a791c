"""A table of failures and preventive replacements."""

import logging
import re
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from streamdbn.config import Input, Time
from streamdbn.config.files import File
from streamdbn.durations import format_time
from streamdbn.errors import EvidenceError, counted, listed, shown
from streamdbn.files.cells import Cells
from streamdbn.files.dates import Dates
from streamdbn.files.headers import loosely
from streamdbn.files.side_tables import SideTable
from streamdbn.files.small_tables import SmallTable
from streamdbn.files.timestamps import Timestamps
from streamdbn.ingest.rejections import Rejections
from streamdbn.ingest.resets import component_named, letters_of

log = logging.getLogger("streamdbn")

WHOLE = ""  # in place of a component: the whole machine
_COLUMNS = ("entity", "time", "component", "event")
_FAILURE = "failure"
_REPLACEMENT = "replacement"
_IGNORE = "ignore"
_MOST_NAMED = 10
# A machine often stops reporting just before it is found to have failed. So many of its usual intervals are allowed.
GRACE = 2


class Event(NamedTuple):
    entity: str
    time: int  # in microseconds or steps
    component: str
    failed: bool  # or else the part was replaced before it had
    line: int


class Span(NamedTuple):
    """When one entity reported."""

    first: int
    last: int
    reports: int

    def holds(self, time: int, clock: Time) -> bool:
        length = clock.slice or 1
        start = self.first - (self.first - clock.offset) % length
        interval = max(length, (self.last - self.first) / max(self.reports - 1, 1))
        return start <= time <= self.last + GRACE * interval


class EventTable:
    """Owns a table's events, in order of time. A label that means nothing is an error, since it may be a failure."""

    def __init__(
        self, table: SideTable, clock: Time, file: File, mapping: Input | None, components: Collection[str] | None
    ) -> None:
        """`components` are the model's. If there is no model yet, they are named after the table's labels."""
        if unknown := [name for name in table.columns if name not in _COLUMNS]:
            raise EvidenceError(f"An events table has no column for {shown(unknown[0])}. Map {listed(_COLUMNS)}.")
        self._clock = clock
        self._table = SmallTable(table, "--events-column", _COLUMNS, mapping)
        self._labels = {loosely(label): meaning for label, meaning in table.labels.items()}
        self._known = components
        self._named: dict[str, str] = {}  # the components that have been given names, by their loose spelling
        self.name = self._table.name
        self.has_components = self._table.find("component") is not None
        if not self.has_components:
            self._check_for_unnamed_components()
        self.events = sorted(self._read(file), key=lambda event: event.time)
        blank = [event.line for event in self.events if event.component == WHOLE]
        if blank and self.has_components and (self._known or self._named):
            log.warning(
                "In %s, %s no component, and so renews the whole machine, with no part taken to have failed. See "
                "lines %s.",
                self.name,
                counted(len(blank), "event names", "events name"),
                listed(blank, _MOST_NAMED),
            )

    def _check_for_unnamed_components(self) -> None:
        """If that column only has another name, every job would wipe out what is known of the other parts."""
        table = self._table
        if self._known and len(self._known) > 1 and table.lines:
            raise EvidenceError(
                f"{self.name} has no column 'component', but the model has {listed(self._known)}. It has "
                f"{listed(map(shown, table.columns))}. Say which names the part with --events-column component=COLUMN."
            )
        used = set(map(table.find, _COLUMNS))
        if self._known is None and (others := [column for column in table.columns if column not in used]):
            log.warning(
                "%s has no column 'component', so each event renews the whole machine. If one of %s names the part, "
                "add --events-column component=COLUMN.",
                self.name,
                listed(map(shown, others), _MOST_NAMED),
            )

    def within(self, spans: Mapping[str, Span]) -> list[Event]:
        """The events of these entities while they reported. The others are counted and named."""
        strangers = [event for event in self.events if event.entity not in spans]
        known = [event for event in self.events if event.entity in spans]
        inside = [event for event in known if spans[event.entity].holds(event.time, self._clock)]
        outside = [event for event in known if not spans[event.entity].holds(event.time, self._clock)]
        self._left_out(strangers, "for an unknown machine", dict.fromkeys(shown(each.entity) for each in strangers))
        self._left_out(outside, "outside the machine's telemetry", map(self._described, outside))
        if strangers and not known:
            raise EvidenceError(
                f"No event of {self.name} is for a machine of the telemetry, which has "
                f"{listed(map(shown, spans), 3)}. Name the machines alike in both, or choose another column with "
                "--events-column entity=COLUMN."
            )
        return inside

    def _described(self, event: Event) -> str:
        time = format_time(event.time) if self._clock.slice else f"step {event.time}"
        return f"{shown(event.entity)} at {time} (line {event.line})"

    def _left_out(self, events: Collection[object], why: str, names: Iterable[str]) -> None:
        if events:
            count = counted(len(events), "event")
            log.warning("Left out of %s: %s %s: %s.", self.name, count, why, listed(names, _MOST_NAMED))

    def _read(self, file: File) -> list[Event]:
        table = self._table
        if not table.lines:
            return []
        entities = table.entities()
        untimed = Rejections()
        timestamps = Timestamps(self._clock, Dates(file.dates))
        times = timestamps.read(Cells.of(table.cells("time")), self.name, entities.__getitem__, untimed).tolist()
        kinds = table.cells("event")
        parts = table.cells("component") if self.has_components else [None] * len(kinds)
        events = []
        for row, line in enumerate(table.lines):
            if _IGNORE in (self._meaning(kinds[row]), self._meaning(parts[row] or "")):
                untimed.pop(row, None)
            elif row not in untimed:
                component = self._component(parts[row], line)
                events.append(Event(entities[row], times[row], component, self._failed(kinds[row], line), line))
        if untimed:
            self._report_untimed(untimed, others=bool(events))
        return events

    def _report_untimed(self, untimed: Rejections, others: bool) -> None:
        lines = [self._table.lines[row] for row in untimed]
        first = f"At line {lines[0]}: {next(iter(untimed.values())).message}"
        if not others:
            raise EvidenceError(f"No event of {self.name} has a usable time. {first}")
        count = counted(len(lines), "event")
        log.warning(
            "Left out of %s: %s with no usable time, at lines %s. %s", self.name, count, listed(lines, 10), first
        )

    def _meaning(self, label: str) -> str:
        return self._labels.get(loosely(label), label)

    def _failed(self, label: str, line: int) -> bool:
        meaning = loosely(self._meaning(label))
        if meaning not in (_FAILURE, _REPLACEMENT):
            raise EvidenceError(
                f"Line {line} of {self.name} has the event {shown(label)}. Say whether that is a {_FAILURE}, a "
                f"{_REPLACEMENT} of a part that had not failed, or one to {_IGNORE}: --events-label "
                f"{shown(f'{label}={_FAILURE}')}."
            )
        return meaning == _FAILURE

    def _component(self, label: str | None, line: int) -> str:
        """`label` is None if the table has no such column."""
        if label is None:
            return next(iter(self._known)) if self._known and len(self._known) == 1 else WHOLE
        meaning = self._meaning(label)
        if not meaning:
            return WHOLE
        if self._known is None:
            return self._named.setdefault(letters_of(meaning), re.sub(r"[^\w-]+", "_", meaning).strip("_"))
        if name := component_named(meaning, self._known):
            return name
        known = f"The model has {listed(self._known)}" if self._known else "The model has no `components`"
        raise EvidenceError(
            f"Line {line} of {self.name} has the unknown component {shown(label)}. {known}. Add it to the model, or "
            f"say which is meant: --events-label {shown(f'{label}=COMPONENT')}, or {shown(f'{label}={_IGNORE}')}."
        )
