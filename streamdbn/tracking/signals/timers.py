"""What happens because an entity has sent nothing: an alert of silence, and the publishing of its last slice."""

from collections.abc import Iterable, Iterator, Sequence

import msgspec
import numpy as np

from streamdbn.arrays import Ints
from streamdbn.config import Config
from streamdbn.tracking.commands import Command
from streamdbn.tracking.signals.deadlines import Deadlines
from streamdbn.tracking.signals.silence import Hearing
from streamdbn.tracking.signals.watermark import StoredWatermark, Watermark
from streamdbn.tracking.state import NEVER, Batch, Kind


class HeldSlices:
    """Under `publish.when: slice`: owns the wall-clock time at which each entity's last slice is to come out."""

    def __init__(self, config: Config, due: Iterable[str]) -> None:
        self._time = config.time
        self._deadlines = Deadlines(config.publish.wait)
        self._deadlines.times = dict.fromkeys(due, 0)

    def take(self, entities: Sequence[str], batch: Batch, now: int) -> list[Command]:
        """What is held back must come out before its history ends."""
        length = self._time.slice
        waits_from = np.full(len(entities), now)
        if length:
            slice_ends = batch.times + length - (batch.times - self._time.offset) % length
            waits_from = np.clip(slice_ends, now, now + length)
        self._deadlines.times.update(zip(entities, waits_from.tolist(), strict=True))
        endings = np.flatnonzero((batch.kinds == Kind.RESET) | (batch.kinds == Kind.DELETE)).tolist()
        return [Command(entities[record], Kind.FLUSH, before=record) for record in endings]

    def overdue(self, now: int) -> list[Command]:
        return [Command(entity, Kind.FLUSH) for entity in self._deadlines.take_overdue(now)]

    def flush(self) -> list[Command]:
        entities = sorted(self._deadlines.times)
        self._deadlines.times.clear()
        return [Command(entity, Kind.FLUSH) for entity in entities]


class SilenceTimer:
    """Owns the watermark, and knows when each entity should next be checked for silence.

    A `live` one takes a leap in the stream's times for an outage of its own, which is nobody's silence.
    """

    def __init__(self, config: Config, live: bool, clock: bytes | None, heard: dict[str, int]) -> None:
        stored = msgspec.json.decode(clock, type=StoredWatermark) if clock else StoredWatermark()
        self._live = live
        self._names = list(config.alerts)
        self._deadlines = {k: Deadlines(alert.after) for k, alert in enumerate(config.alerts.values()) if alert.after}
        self._shortest = min(deadlines.after for deadlines in self._deadlines.values())
        self._watermark = Watermark(self._shortest, stored)
        self._forgiven = np.full(len(self._names), NEVER)
        for alert, deadlines in self._deadlines.items():
            deadlines.times = dict(heard)
            self._forgive(alert, stored.forgiven.get(self._names[alert], stored.present))

    def save(self) -> bytes:
        forgiven = {self._names[alert]: int(self._forgiven[alert]) for alert in self._deadlines}
        return msgspec.json.encode(self._watermark.stored(forgiven))

    def take(self, entities: Sequence[str], batch: Batch) -> tuple[list[Command], Hearing]:
        """The checks that go among these records. Each record is taken as heard, until `put_back` says otherwise."""
        before = self._watermark.time
        watermarks = self._watermark.follow(entities, batch.times, voting=batch.times != NEVER)
        # The watermark lags a little, so a record's own time is believed if it is not far ahead.
        near = batch.times <= watermarks + self._shortest
        heard = np.where(near, np.maximum(batch.times, watermarks), watermarks)
        hearing = Hearing(watermarks, heard, np.tile(self._forgiven, (len(entities), 1)))
        commands = [check for alert in self._deadlines for check in self._checks(alert, entities, hearing, before)]
        return commands, hearing

    def put_back(self, entities: Iterable[str], heard: Ints) -> None:
        """For entities whose records have been rejected: when each was really last heard."""
        for entity, time in zip(entities, heard.tolist(), strict=True):
            for alert, deadlines in self._deadlines.items():
                deadlines.put_back(entity, max(time, int(self._forgiven[alert])))

    def wait(self, elapsed: int, now: int) -> list[Command]:
        """After so many microseconds in which every record that came has been taken."""
        if self._watermark.time == NEVER:
            if not any(deadlines.times for deadlines in self._deadlines.values()):
                return []
            self._watermark.time = self._watermark.earliest_report or now
            for alert in self._deadlines:
                self._forgive(alert, self._watermark.time)
        self._watermark.time += elapsed
        return self.overdue()

    def overdue(self) -> list[Command]:
        overdue = [deadlines.take_overdue(self._watermark.time) for deadlines in self._deadlines.values()]
        return [Command(entity, Kind.CHECK) for entities in overdue for entity in entities]

    def hearing(self) -> Hearing:
        """As the clock stands now, for one record."""
        watermark = np.array([self._watermark.time])
        return Hearing(watermark, watermark, self._forgiven[None].copy())

    def _checks(self, alert: int, entities: Sequence[str], hearing: Hearing, before: int) -> Iterator[Command]:
        """Also fills in what is forgiven. `before` is the watermark before the first record."""
        deadlines = self._deadlines[alert]
        watermarks = hearing.watermarks
        heard = hearing.heard.tolist()
        previous = np.append(before, watermarks[:-1])
        restarts = (previous == NEVER) | (self._live & (watermarks > previous + deadlines.after))
        # Between two of these, the watermark never falls.
        breaks = np.flatnonzero((restarts & (watermarks != NEVER)) | (watermarks < previous)).tolist()
        for start, end in zip([0, *breaks], [*breaks, len(entities)], strict=True):
            while start < end:
                quiet_until = start + int(watermarks[start:end].searchsorted(deadlines.earliest, "right"))
                deadlines.times.update(zip(entities[start:quiet_until], heard[start:quiet_until], strict=True))
                start = quiet_until
                if start < end:
                    for entity in deadlines.take_overdue(int(watermarks[start])):
                        yield Command(entity, Kind.CHECK, before=start)
            if end < len(entities):
                self._forgive(alert, int(watermarks[end]), int(watermarks[end]))
                hearing.forgiven[end:, alert] = watermarks[end]

    def _forgive(self, alert: int, since: int, now: int | None = None) -> None:
        self._forgiven[alert] = since
        self._deadlines[alert].start_from(since, self._watermark.time if now is None else now)
