"""What happens because an entity has sent nothing: an alert of silence, and the publishing of its last slice.

Both become commands among the records, so they pass through the same windows, in order.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from streamdbn.arrays import Ints
from streamdbn.config import Config
from streamdbn.native.jit import entry
from streamdbn.tracking.state import DELETE, FLUSH, NEVER, RESET, SILENT, Batch

_WITNESSES, _FEWEST_WITNESSES = 5, 3


class Command(NamedTuple):
    before: int  # the index of a record
    entity: str
    kind: int
    time: int = 0
    alert: int = 0


class Deadlines:
    """Finds the entities whose time is more than `after` ago. A time given is never before the last `now`."""

    def __init__(self, after: int) -> None:
        self.after, self.times = after, dict[str, int]()
        self._queue: list[tuple[int, str]] = []  # the times as they were when sorted, latest first
        self._sorted_at = NEVER

    @property
    def earliest(self) -> int:
        """Nothing is overdue until after this."""
        return min(self._queue[-1][0] if self._queue else self._sorted_at, self._sorted_at) + self.after

    def take_overdue(self, now: int) -> list[tuple[int, str]]:
        if self._sorted_at + self.after < now:
            self._queue = sorted(((time, entity) for entity, time in self.times.items() if time < now), reverse=True)
            self._sorted_at = now
        overdue, queue = [], self._queue
        while queue and (self.times.get(queue[-1][1]) != queue[-1][0] or queue[-1][0] + self.after < now):
            time, entity = queue.pop()
            if self.times.get(entity) == time:
                overdue.append((self.times.pop(entity), entity))
        return overdue

    def forgive(self, since: int) -> None:
        self.times = {entity: max(time, since) for entity, time in self.times.items()}
        self._queue, self._sorted_at = [], since


class _Clock(msgspec.Struct):
    """The stream's present: the highest that the median time of five reports in a row has been."""

    present: int = NEVER
    witnesses: list[tuple[str, int]] = []  # oldest first
    forgiven: dict[str, int] = {}  # by alert: the time from which silence counts


@entry
def _advance(present: int, keys: Ints, times: Ints, known: int, witnesses: Ints, presents: Ints) -> None:
    """`witnesses` are indices, of which the first `known` are filled. Those records have been taken already."""
    count = known
    for record in range(known, len(times)):
        repeat = False
        for k in witnesses[:count]:
            repeat |= times[k] == times[record] and keys[k] == keys[record]
        if not repeat:
            for k in range(count - 1 if count == _WITNESSES else 0):
                witnesses[k] = witnesses[k + 1]
            count = min(count + 1, _WITNESSES)
            witnesses[count - 1] = record
            for k in witnesses[: count if count >= _FEWEST_WITNESSES else 0]:
                if times[k] > present:
                    agreeing = 0
                    for other in witnesses[:count]:
                        agreeing += times[other] >= times[k]
                    present = times[k] if 2 * agreeing > count else present
        presents[record - known] = present


class Timers:
    """A `live` one takes a leap in the stream's times for an outage of its own, which is nobody's silence."""

    def __init__(self, config: Config, live: bool) -> None:
        self._time, self._live, self._names = config.time, live, list(config.alerts)
        self._silences = {k: Deadlines(alert.after) for k, alert in enumerate(config.alerts.values()) if alert.after}
        self._unpublished = Deadlines(config.publish.wait) if config.publish.when == "slice" else None
        self._clock = _Clock()
        self.needed = bool(self._silences or self._unpublished)

    def save(self) -> bytes | None:
        return msgspec.json.encode(self._clock) if self._silences else None

    def restore(self, clock: bytes | None, entities: Sequence[str], heard: Ints, due: Iterable[str]) -> None:
        stored = msgspec.json.decode(clock, type=_Clock) if clock and self._silences else _Clock()
        self._clock = _Clock(stored.present, stored.witnesses)
        for alert, deadlines in self._silences.items():
            deadlines.times = dict(zip(entities, heard.tolist(), strict=True))
            self._forgive(alert, stored.forgiven.get(self._names[alert], stored.present))
        if self._unpublished:
            self._unpublished.times = dict.fromkeys(due, 0)

    def take(self, entities: Sequence[str], batch: Batch, now: int) -> tuple[list[Command], Ints | None]:
        """The commands that go among these records, and for each record the time at which its entity was heard."""
        commands: list[Command] = []
        if self._unpublished:
            length, offset = self._time.slice or 0, self._time.offset
            ends = batch.times + length - (batch.times - offset) % length if length else np.full(len(entities), now)
            self._unpublished.times.update(zip(entities, np.clip(ends, now, now + length).tolist(), strict=True))
            endings = np.flatnonzero((batch.kinds == RESET) | (batch.kinds == DELETE)).tolist()
            commands += [Command(record, entities[record], FLUSH) for record in endings]
        if not self._silences:
            return commands, None
        before, presents = self._clock.present, self._presents(entities, batch.times)
        # The present lags a little, so a record's own time is believed if it is not far ahead.
        near = batch.times <= presents + min(each.after for each in self._silences.values())
        heard = np.where(near, np.maximum(batch.times, presents), presents)
        for alert in self._silences:
            commands += self._watch(alert, entities, heard.tolist(), np.append(before, presents))
        return sorted(commands, key=lambda command: command.before), heard

    def wait(self, elapsed: int, now: int) -> list[Command]:
        """After so many microseconds in which every record that came has been taken."""
        commands = [Command(0, e, FLUSH) for _, e in self._unpublished.take_overdue(now)] if self._unpublished else []
        if self._clock.present == NEVER:
            if not any(each.times for each in self._silences.values()):
                return commands
            self._clock.present = min((time for _, time in self._clock.witnesses), default=now)
            for alert in self._silences:
                self._forgive(alert, self._clock.present)
        self._clock.present += elapsed
        return commands + [each for alert in self._silences for each in self._silent(alert, 0, self._clock.present)]

    def flush(self) -> list[Command]:
        if not self._unpublished:
            return []
        entities, self._unpublished.times = self._unpublished.times, {}
        return [Command(0, entity, FLUSH) for entity in sorted(entities)]

    def _presents(self, entities: Sequence[str], times: Ints) -> Ints:
        clock, known = self._clock, len(self._clock.witnesses)
        names = [*(name for name, _ in clock.witnesses), *entities]
        times = np.append(np.array([time for _, time in clock.witnesses], np.int64), times)
        witnesses, presents = np.full(_WITNESSES, -1), np.empty(len(entities), np.int64)
        witnesses[:known] = range(known)
        _advance(clock.present, np.fromiter(map(hash, names), np.int64, len(names)), times, known, witnesses, presents)
        clock.witnesses = [(names[k], int(times[k])) for k in witnesses.tolist() if k >= 0]
        clock.present = int(presents.max(initial=clock.present))
        return presents

    def _watch(self, alert: int, entities: Sequence[str], heard: list[int], presents: Ints) -> Iterator[Command]:
        """`presents` has the present before each record, and after the last."""
        deadlines, start = self._silences[alert], 0
        while True:
            end = start + int(presents[1 + start :].searchsorted(deadlines.earliest, "right"))
            deadlines.times.update(zip(entities[start:end], heard[start:end], strict=True))
            if end == len(entities):
                return
            start, (before, present) = end, presents[end : end + 2].tolist()
            if before == NEVER or (self._live and present > before + deadlines.after):
                self._forgive(alert, present)
            yield from self._silent(alert, end, present)

    def _silent(self, alert: int, record: int, present: int) -> list[Command]:
        deadlines = self._silences[alert]
        overdue = deadlines.take_overdue(present)
        return [Command(record, entity, SILENT, time + deadlines.after, alert) for time, entity in overdue]

    def _forgive(self, alert: int, since: int) -> None:
        self._clock.forgiven[self._names[alert]] = since
        self._silences[alert].forgive(since)


def with_commands(entities: Sequence[str], batch: Batch, commands: list[Command]) -> tuple[list[str], Batch, Ints]:
    """The commands in place among the records, and the index that each had before: -1 for a command."""
    before, names, kinds, times, alerts = map(list, zip(*commands, strict=True))
    origins = np.insert(np.arange(len(entities)), before, -1)
    merged = np.insert(np.array(entities, object), before, np.array(names, object)).tolist()
    widened = Batch(
        np.insert(batch.times, before, times),
        np.insert(batch.evidence, before, np.nan, axis=0),
        np.insert(batch.kinds, before, kinds),
        np.insert(batch.sources, before, alerts),
    )
    return merged, widened, origins
