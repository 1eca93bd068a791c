"""Fetches a mover's sources, on the worker's one fetcher, and routes their messages."""

import math
from functools import partial

import numpy as np
from aiokafka import TopicPartition
from numpy.typing import NDArray

from streamdbn.arrays import Floats, Ints
from streamdbn.durations import SECOND
from streamdbn.ingest.messages import Messages
from streamdbn.ingest.routing import NO_TIME, Routed, Router
from streamdbn.limits import MIB
from streamdbn.worker.clock import EndWatch
from streamdbn.worker.context import Context
from streamdbn.worker.kafka.fetching import FETCH_BYTES, Fetcher
from streamdbn.worker.kafka.record_columns import RecordColumns
from streamdbn.worker.kafka.spans import Span, columns_in, columns_of_each
from streamdbn.worker.rekeying.waiting import Arrival

_GRACE_SECONDS = 1.0
_RECORDS_AT_ONCE = 4096
# Of one source in one fetch. With many, it is less, since some of each must wait in memory.
_MOST_BYTES = MIB
_LEAST_BYTES = MIB // 8


class Sources:
    """Owns how far each has been fetched. They are numbered by their place in `partitions`."""

    def __init__(self, context: Context, router: Router, fetcher: Fetcher, partitions: list[TopicPartition]) -> None:
        self.partitions = partitions
        self.fetched = np.zeros(len(partitions), np.int64)
        self.numbers = {source: number for number, source in enumerate(partitions)}
        self._context = context
        self._router = router
        self._fetcher = fetcher
        self._most_bytes = min(max(FETCH_BYTES // max(len(partitions), 1), _LEAST_BYTES), _MOST_BYTES)
        self._behind: set[int] = set()  # whose last span did not reach the end of what can be read
        self._paused = np.zeros(len(partitions), bool)
        self._end_watches = [EndWatch(_GRACE_SECONDS) for _ in partitions]

    @property
    def exhausted(self) -> bool:
        """Whether all that can be read has been fetched."""
        return not self._behind

    def fetch_from(self, number: int, position: int) -> None:
        self.fetched[number] = position
        self._paused[number] = False
        self._fetcher.fetch_from(self.partitions[number], position)
        self._fetcher.limit(self.partitions[number], self._most_bytes)

    def stop(self) -> None:
        for source in self.partitions:
            self._fetcher.stop_fetching(source)

    def pause(self, paused: NDArray[np.bool_]) -> None:
        """Those, and no others."""
        for number in (paused != self._paused).nonzero()[0].tolist():
            self._fetcher.limit(self.partitions[number], 0 if paused[number] else self._most_bytes)
            self._paused[number] = paused[number]

    def out_of_range(self) -> list[int]:
        """Those that do not hold the offset that they have been fetched to."""
        states = enumerate(map(self._fetcher.partitions.__getitem__, self.partitions))
        return [number for number, state in states if state.out_of_range and state.position == self.fetched[number]]

    def ends(self) -> list[int | None]:
        """As last heard."""
        return [self._fetcher.partitions[source].end for source in self.partitions]

    def caught_up(self, now: float) -> list[bool]:
        states = map(self._fetcher.partitions.__getitem__, self.partitions)
        return [
            watch.keeps_up(position, state.fresh_end(now) if state.most_bytes else state.end, now)
            for watch, position, state in zip(self._end_watches, self.fetched.tolist(), states, strict=True)
        ]

    def follows(self, number: int, span: Span) -> bool:
        """If not, it was fetched for a former mover."""
        return bool(span.start == self.fetched[number])

    async def route(self, spans: dict[int, Span]) -> list[Arrival]:
        """The trickles of several sources go in one batch."""
        arrivals = []
        trickles: dict[int, Span] = {}
        room = _RECORDS_AT_ONCE
        for number, span in spans.items():
            if span.end - span.start <= room:
                trickles[number] = span
                room -= span.end - span.start
                continue
            for records in columns_in(span, span.start):
                arrivals.append(await self._arrival(records, np.full(len(records), number, np.int64)))
        parts = columns_of_each(list(trickles.values()))
        if records := RecordColumns.joined(parts):
            arrivals.append(await self._arrival(records, np.repeat(list(trickles), list(map(len, parts)))))
        return arrivals

    def pass_over(self, spans: dict[int, Span]) -> None:
        """Call as their messages join those that wait."""
        for number, span in spans.items():
            self.fetched[number] = span.end
            if span.exhaustive:
                self._behind.discard(number)
            else:
                self._behind.add(number)

    async def _arrival(self, records: RecordColumns, numbers: Ints) -> Arrival:
        messages = records.as_messages()
        indexed = messages._replace(positions=np.arange(len(records)))
        routed = await self._context.registry.call(partial(self._route_now, indexed))
        return Arrival(numbers, messages.positions, self._times(records, routed), routed)

    def _route_now(self, messages: Messages) -> Routed:
        routed = self._router.route(messages, round(self._context.clock.unix() * SECOND))
        if self._router.reasons:
            self._context.processor.reasons.update(self._router.reasons)
            self._router.reasons.clear()
        return routed

    def _times(self, records: RecordColumns, routed: Routed) -> Floats:
        """Of each message: that of its last usable record. Steps of different entities cannot be compared."""
        if not self._context.processor.compiled.timing.clock:
            return (1000 * records.timestamps).astype(np.float64)
        times = np.full(len(records), math.nan)
        timed = routed.times != NO_TIME
        times[routed.indices[timed]] = routed.times[timed]
        return times
