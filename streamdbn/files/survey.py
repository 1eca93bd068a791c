"""A first, light pass through a history, before anything is published: is it in order, and can it be read?"""

import contextlib
import logging
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from streamdbn.arrays import Ints
from streamdbn.config import Config
from streamdbn.files.cells import Cells
from streamdbn.files.parts import History
from streamdbn.files.reading import Reader
from streamdbn.ingest.unpacked import Unpacked
from streamdbn.ingest.values import entity_name
from streamdbn.native.jit import entry

log = logging.getLogger("streamdbn")

# One file of messages may be a topic's, whose stragglers must be rejected as they were there. Stragglers come singly:
# at most this share of records are late just after another of their entity's was.
STRAGGLERS = 0.1
_MOST_SLICES_FOLLOWED = 16
_NEVER = np.iinfo(np.int64).min
_TALLY = np.dtype([("forward", np.int64), ("back", np.int64), ("late", np.int64), ("late_again", np.int64)])


class Survey(NamedTuple):
    config: Config  # with `file.dates` as the whole history proves it
    disorder: str | None  # why the records must be sorted, if they must
    newest_first: bool = False
    late: int = 0  # records, if they were applied as they come


def survey(history: History, config: Config, progress: Callable[[float], None]) -> Survey:
    order = _Order(config)
    reader = Reader(history, config, Counter(), surveying=True, skimming=True)
    with _quietly():
        for records, done in reader.batches():
            order.watch(records)
            progress(done)
    if reader.dates.guessed:
        file = config.file.model_copy(update={"dates": reader.dates.order})
        return survey(history, replace(config, file=file), progress)
    return Survey(config, order.disorder(exported=len(history.parts) > 1), order.newest_first, order.late)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The second pass gives the warnings."""

    def is_error(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.ERROR

    log.addFilter(is_error)
    try:
        yield
    finally:
        log.removeFilter(is_error)


@entry
def _follow(entities: Ints, times: Ints, slices: Ints, last: Ints, was_late: Ints, newest: Ints, tallies: Any) -> None:
    """`last` is each entity's last time. `newest` has its newest slices, as the operator's window would, rising."""
    tally = tallies[0]
    for record in range(len(entities)):
        entity = entities[record]
        if times[record] < last[entity]:
            tally.back += 1
        elif times[record] > last[entity] > _NEVER:
            tally.forward += 1
        last[entity] = times[record]
        window = newest[entity]
        place = len(window) - 1
        while place >= 0 and window[place] > slices[record]:
            place -= 1
        if place < 0:
            tally.late += 1
            tally.late_again += was_late[entity]
        elif window[place] != slices[record]:
            for k in range(place):
                window[k] = window[k + 1]
            window[place] = slices[record]
        was_late[entity] = place < 0


class _Order:
    """Owns each entity's newest slices, and counts the records that come out of turn."""

    def __init__(self, config: Config) -> None:
        self._time = config.time
        self._numbers: dict[object, int] = {}  # of the entities, by their fields
        self._names: dict[str, int] = {}
        self._last = np.zeros(0, np.int64)
        self._was_late = np.zeros(0, np.int64)
        self._newest = np.zeros((0, min(config.time.open_slices, _MOST_SLICES_FOLLOWED)), np.int64)
        self._tallies = np.zeros(1, _TALLY)
        self._records = 0
        self._tabular = False
        self._counter_restarts = False
        self._silence = min((alert.after for alert in config.alerts.values() if alert.after), default=None)
        self._watermark = _NEVER
        self._behind_watermark = 0

    def watch(self, records: Unpacked) -> None:
        fields = records.fields
        assert fields and isinstance(fields.times, np.ndarray)
        usable = np.ones(len(fields.times), bool)
        usable[list(records.rejections)] = False
        times = fields.times[usable]
        entities = self._numbered(Cells.of(fields.entities))[usable]
        slices = (times - self._time.offset) // (self._time.slice or 1)
        _follow(entities, times, slices, self._last, self._was_late, self._newest, self._tallies)
        self._records += len(times)
        self._tabular |= fields.tabular
        if self._time.slice is None and (True in fields.resets or any(fields.deletes)):
            self._counter_restarts = True
        if self._silence and len(times):
            self._watch_fleet(times, self._silence)

    def _numbered(self, entities: Cells) -> Ints:
        numbers = np.fromiter(map(self._numbers.get, entities.values, repeat(-1)), np.int64, len(entities.values))
        for place in np.flatnonzero(numbers < 0).tolist():
            field = entities.values[place]
            numbers[place] = self._numbers[field] = self._names.setdefault(entity_name(field), len(self._names))
        if len(self._names) > len(self._last):
            self._last = np.pad(self._last, (0, len(self._names)), constant_values=_NEVER)
            self._was_late = np.pad(self._was_late, (0, len(self._names)))
            self._newest = np.pad(self._newest, [(0, len(self._names)), (0, 0)], constant_values=_NEVER)
        return numbers.take(entities.codes)

    def _watch_fleet(self, times: Ints, silence: int) -> None:
        """Silence is judged on one clock for the whole fleet, so one machine's history must not follow another's."""
        # One wrong time does not move that clock.
        confirmed = np.minimum(times, np.r_[self._watermark, times[:-1]])
        watermarks = np.maximum.accumulate(np.maximum(confirmed, self._watermark))
        self._behind_watermark += int(np.count_nonzero(times + silence < watermarks))
        self._watermark = int(watermarks[-1])

    @property
    def late(self) -> int:
        return int(self._tallies["late"][0])

    @property
    def newest_first(self) -> bool:
        return bool(self._tallies["back"][0] > self._tallies["forward"][0])

    def disorder(self, exported: bool) -> str | None:
        """The order of a table's rows, or of a folder's files, says nothing of when the records arrived."""
        allowed = 0 if exported or self._tabular else STRAGGLERS * self._records
        if self.newest_first:
            return "The newest records come first"
        if self._counter_restarts:
            return None
        if self._tallies["late_again"][0] > allowed or (self._tallies["back"][0] and not allowed):
            return "The records are not in order of time"
        if self._behind_watermark > allowed:
            return "Alerts of silence need the whole fleet's records in order of time"
        return None
