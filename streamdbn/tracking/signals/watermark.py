"""The stream's own clock, against which silence is measured.

The last five entities to report are its *witnesses*, each with its latest time, so no one device can outvote the others
however much it sends. The watermark is the median of those that have not fallen silent. If that stands still while one
witness goes on reporting for as long as silence takes, the others have stopped, and that one is believed.
"""

from collections.abc import Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamdbn.arrays import Ints, Record, Records, int_fields
from streamdbn.native.jit import entry, inline
from streamdbn.tracking.state import NEVER

_MOST_WITNESSES = 5
_REPORTS_TO_BELIEVE = 3  # in a row, where there is no other witness to ask

_WITNESS = int_fields(
    "key",  # the hash of its name
    "name",  # an index in a list of names
    "time",
    "reports",  # at different times, since its time last jumped
    "steady",  # it has got to its time from the watermark without a jump
    "stalled_at",  # the watermark at its last report
    "stalled_from",  # its own time when it first saw that watermark
)
_CLOCK = int_fields(
    "watermark",
    "witnesses",
    "doubted",  # the watermark rests on a jump that only one entity has vouched for
    "before_jump",
    "objections",  # reports in a row from before that jump
)
_STORED = ("reports", "steady", "stalled_at", "stalled_from")


class StoredWatermark(msgspec.Struct, omit_defaults=True):
    present: int = NEVER
    witnesses: list[tuple[str, int]] = []  # oldest first
    forgiven: dict[str, int] = {}  # by alert: the time from which silence counts
    progress: list[tuple[int, int, int, int]] = []  # of each witness
    doubt: tuple[int, int] | None = None  # the watermark before the jump, and the objections


@inline
def _is_behind(clock: Record, time: int, after: int) -> bool:
    return bool(clock.watermark != NEVER and time < clock.watermark - after)


@inline
def _call_witness(clock: Record, witnesses: Records, key: int, time: int) -> Record:
    """Makes the entity the newest witness."""
    place = 0
    while place < clock.witnesses and witnesses[place].key != key:
        place += 1
    spare = witnesses[_MOST_WITNESSES]
    if place < clock.witnesses:
        witnesses[_MOST_WITNESSES] = witnesses[place]
    else:
        spare.key = key
        spare.time = time
        spare.reports = 0
        spare.steady = False
        if clock.witnesses == _MOST_WITNESSES:
            place = 0
        else:
            clock.witnesses += 1
    for k in range(place, clock.witnesses - 1):
        witnesses[k] = witnesses[k + 1]
    witnesses[clock.witnesses - 1] = spare
    return witnesses[clock.witnesses - 1]


@inline
def _take_report(clock: Record, witness: Record, time: int, after: int) -> None:
    jumped = abs(time - witness.time) > after
    if jumped:
        witness.reports = 0
        witness.steady = False
    if not witness.reports or witness.stalled_at != clock.watermark:
        witness.stalled_at = clock.watermark
        witness.stalled_from = time
    if not witness.reports or time != witness.time:
        witness.reports = min(witness.reports + 1, _REPORTS_TO_BELIEVE)
    if clock.watermark != NEVER and time <= clock.watermark + after:
        witness.steady = True
    witness.time = time


@inline
def _median(clock: Record, witnesses: Records, after: int) -> tuple[int, int]:
    """The latest time that most of the witnesses who are not behind have reached, and how many there are of them."""
    voters = 0
    for witness in witnesses:
        voters += not _is_behind(clock, witness.time, after)
    median = NEVER
    for witness in witnesses:
        if witness.time > max(median, clock.watermark):
            reached = 0
            for other in witnesses:
                reached += other.time >= witness.time
            if 2 * reached > voters:
                median = witness.time
    return median, voters


@inline
def _agreeing(witnesses: Records, time: int, after: int) -> int:
    count = 0
    for witness in witnesses:
        count += abs(witness.time - time) <= after
    return count


@inline
def _advance(clock: Record, witnesses: Records, after: int) -> None:
    """After a report by the last of the witnesses."""
    reporter = witnesses[-1]
    if reporter.time <= clock.watermark:
        return
    median, voters = _median(clock, witnesses, after)
    if voters > 1 and (clock.watermark != NEVER or (median != NEVER and _agreeing(witnesses, median, after) > 1)):
        clock.watermark = max(clock.watermark, median)
    if voters == 1:
        believed = reporter.steady or reporter.reports >= _REPORTS_TO_BELIEVE
    else:
        stalled = reporter.stalled_at == clock.watermark and reporter.time - reporter.stalled_from >= after
        believed = stalled and (
            reporter.steady or clock.watermark == NEVER or _agreeing(witnesses, reporter.time, after) > 1
        )
    if believed:
        if not reporter.steady and not clock.doubted:
            clock.doubted = True
            clock.before_jump = clock.watermark
        clock.watermark = reporter.time
        reporter.steady = True


@inline
def _weigh_doubt(clock: Record, witnesses: Records, after: int) -> None:
    """A second entity's time settles a doubted jump. Reports from before it undo it, and the clock starts anew."""
    time = witnesses[-1].time
    if not _is_behind(clock, time, after):
        clock.objections = 0
        clock.doubted = _agreeing(witnesses, clock.watermark, after) < 2
    elif time >= clock.before_jump:
        clock.objections += 1
    if clock.objections >= _REPORTS_TO_BELIEVE:
        clock.watermark = NEVER
        clock.witnesses = 0
        clock.doubted = False
        clock.objections = 0


@entry
def _follow(
    clocks: Records,
    witnesses: Records,
    after: int,
    keys: Ints,
    times: Ints,
    voting: NDArray[np.bool_],
    watermarks: Ints,
) -> None:
    """A witness that reports is left with the index of its record as its `name`."""
    clock = clocks[0]
    for record in range(len(times)):
        if voting[record]:
            witness = _call_witness(clock, witnesses, keys[record], times[record])
            witness.name = record
            _take_report(clock, witness, times[record], after)
            _advance(clock, witnesses[: clock.witnesses], after)
            if clock.doubted:
                _weigh_doubt(clock, witnesses[: clock.witnesses], after)
        watermarks[record] = clock.watermark


class Watermark:
    """Owns the watermark and its witnesses. `after` is the shortest silence that any alert waits for."""

    def __init__(self, after: int, stored: StoredWatermark) -> None:
        self._after = after
        self._clocks = np.zeros(1, _CLOCK)
        self._witnesses = np.zeros(_MOST_WITNESSES + 1, _WITNESS)
        latest = dict(stored.witnesses)
        self._names = list(latest)
        for k, (name, time) in enumerate(latest.items()):
            self._witnesses[k]["key"] = hash(name)
            self._witnesses[k]["time"] = time
        for witness, progress in zip(self._witnesses, stored.progress, strict=False):
            for field, value in zip(_STORED, progress, strict=True):
                witness[field] = value
        self._clocks["witnesses"] = len(latest)
        self.time = stored.present
        if stored.doubt:
            self._clocks["doubted"] = True
            self._clocks["before_jump"], self._clocks["objections"] = stored.doubt

    @property
    def time(self) -> int:
        """NEVER until enough reports agree."""
        return int(self._clocks["watermark"][0])

    @time.setter
    def time(self, value: int) -> None:
        self._clocks["watermark"] = value

    @property
    def earliest_report(self) -> int | None:
        return min(self._called["time"].tolist(), default=None)

    @property
    def _called(self) -> Records:
        return self._witnesses[: self._clocks["witnesses"][0]]

    def follow(self, entities: Sequence[str], times: Ints, voting: NDArray[np.bool_]) -> Ints:
        """The watermark after each record."""
        self._called["name"] = np.arange(-len(self._names), 0)
        keys = np.fromiter(map(hash, entities), np.int64, len(entities))
        watermarks = np.empty(len(entities), np.int64)
        _follow(self._clocks, self._witnesses, self._after, keys, times, voting, watermarks)
        self._names = [entities[k] if k >= 0 else self._names[k] for k in self._called["name"].tolist()]
        return watermarks

    def stored(self, forgiven: dict[str, int]) -> StoredWatermark:
        clock = self._clocks[0]
        return StoredWatermark(
            self.time,
            witnesses=list(zip(self._names, self._called["time"].tolist(), strict=True)),
            forgiven=forgiven,
            progress=self._called[list(_STORED)].tolist(),
            doubt=(int(clock["before_jump"]), int(clock["objections"])) if clock["doubted"] else None,
        )
