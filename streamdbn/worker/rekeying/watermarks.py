"""What movers tell each other, through a topic that all of them read from its end.

A report is committed with the records that it speaks of. So whatever a mover writes after reading one comes after
those records, in every partition.
"""

import math
from collections.abc import Collection, Iterable

import msgspec
from aiokafka import TopicPartition

_ASKING_SECONDS = 5  # a mover that is kept waiting asks again, in case a former owner has had the last word


class Standing(msgspec.Struct, frozen=True):
    """How far a mover has got, in ranks."""

    watermark: float = -math.inf  # others' records up to here need not wait for this mover's
    newest: float = -math.inf  # the highest that it has lately had
    wanted: float = -math.inf  # the highest that waits for others' watermarks
    lowest_held: float = math.inf  # a later record must not be free, since it would go first


class _Report(msgspec.Struct):
    shares: list[int]
    standing: Standing
    asks: bool  # for everybody's report
    # In an answer from partition 0's owner. Earlier releases kept every source's position there.
    positions: list[tuple[str, int, int]] | None


_decode = msgspec.msgpack.Decoder(_Report).decode


class Peers:
    """Owns what a mover has heard from the others, and what it has told them. Alone, it tells nothing."""

    def __init__(
        self, own: Collection[int], count: int, slack: float, positions: dict[TopicPartition, int] | None
    ) -> None:
        """`own` are its shares, of so many. `positions` are partition 0's, if that is among them."""
        self.alone = len(own) == count
        self.positions = positions
        self._own = set(own)
        self._count = count
        self._slack = slack
        self._heard: dict[int, Standing] = {}  # by share
        self._told = Standing()
        self._asked_at = -math.inf
        self._asks = False
        self._answers = False

    @property
    def all_heard(self) -> bool:
        """Then no partition is with a worker of an earlier release, which would move every source and hold nothing."""
        return len(self._own) + len(self._heard) == self._count and self.positions is not None

    def hear(self, values: Iterable[bytes]) -> None:
        for report in map(_decode, values):
            others = [share for share in report.shares if share not in self._own and share < self._count]
            self._heard.update(dict.fromkeys(others, report.standing))
            self._answers |= report.asks and bool(others)
            if self.positions is None and report.positions is not None:
                self.positions = {TopicPartition(topic, number): offset for topic, number, offset in report.positions}

    def combined(self, busy: Collection[int]) -> Standing:
        """Of all the others. Only the `busy` shares, which have sources, can hold anything back."""
        heard = self._heard.values()
        return Standing(
            min((each.watermark for share, each in self._heard.items() if share in busy), default=math.inf),
            max((each.newest for each in heard), default=-math.inf),
            max((each.wanted for each in heard), default=-math.inf),
            min((each.lowest_held for each in heard), default=math.inf),
        )

    def is_due(self, own: Standing, others: Standing, now: float) -> bool:
        """Whether to report. While the slack lasts, a watermark's every step need not be told."""
        if self.alone:
            return False
        kept_waiting = not self.all_heard or own.wanted > -math.inf
        if kept_waiting and now >= self._asked_at + _ASKING_SECONDS:
            self._asked_at = now
            self._asks = True
        told = self._told
        return (
            self._asks
            or self._answers
            or abs(own.watermark - told.watermark) > self._slack / 2
            or told.watermark < min(own.watermark, others.wanted)
            or own.wanted != told.wanted
            or own.lowest_held != told.lowest_held
        )

    def report(self, own: Standing) -> bytes:
        positions = None
        if 0 in self._own and self.positions is not None and (self._asks or self._answers):
            positions = [(source.topic, source.partition, offset) for source, offset in self.positions.items()]
        report = _Report(sorted(self._own), own, self._asks, positions)
        self._told = own
        self._asks = False
        self._answers = False
        return msgspec.msgpack.encode(report)
