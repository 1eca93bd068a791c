"""One claimed partition's part in the worker's transactions. It ends for good when one of them fails."""

import asyncio
import logging
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import repeat
from typing import Any, NamedTuple

from aiokafka import TopicPartition

from streamdbn import limits
from streamdbn.ingest.rejections import Rejection
from streamdbn.worker.changelog import require_within
from streamdbn.worker.context import Context
from streamdbn.worker.kafka.outbox import Outbox
from streamdbn.worker.kafka.producer import Tail

log = logging.getLogger("streamdbn")

# Behind the input, a commit waits for this much output or this long, since each one rewrites every changed row.
_FULL_BYTES = 4 * limits.MIB
_LONGEST_WAIT_SECONDS = 0.5


class Part(NamedTuple):
    """How far one partition had got when a transaction took its messages."""

    positions: dict[TopicPartition, int]
    offsets: dict[TopicPartition, int]  # for the group
    records: int  # how much input it covers
    oldest_input: int  # the Kafka timestamp of its first record, or 0


class Failure(NamedTuple):
    error: BaseException
    to_blame: bool  # False if the partition had no part in what failed


def _nothing() -> None:
    pass


class Transactions:
    """Owns what a partition will put in the next transaction, and knows how soon that should be.

    Whoever adds messages must `advance` past their cause before awaiting anything.
    """

    def __init__(self, context: Context, tail: Tail, positions: dict[TopicPartition, int]) -> None:
        self.partition: int = tail.changelog.partition
        self.tail = tail
        self.outbox = Outbox()
        self.positions = positions
        self.committed = dict(positions)
        self.published: dict[TopicPartition, int] = {}  # where a rebuild has taken the position back from
        self.unreported: set[TopicPartition] = set()  # whose positions the group has not been told
        self.commits = 0
        self.ended = False
        self.allowance = context.allowance
        self.on_request: Callable[[], None] = _nothing  # called when a commit may have become due sooner
        self._context = context
        self._now = context.clock.monotonic
        self._records = 0
        self._oldest_input = 0
        self._waiting_since = math.inf  # of the oldest thing to commit
        self._urgent = False  # it should not wait for more
        self._room = asyncio.Event()  # the outbox has been emptied
        self._failure: Failure | None = None
        self._failed = asyncio.Event()

    def add(self, topic: str, keys: Sequence[bytes | None], values: Sequence[bytes | None]) -> None:
        self.outbox.add(self._context.topics[topic], self.partition, keys, values)

    def reject(self, rejections: Sequence[Rejection], sources: Iterable[Mapping[str, Any]]) -> None:
        topic = self._context.topics[self._context.cluster.settings.rejected_topic]
        keys = [each.key if len(each.key or b"") <= limits.ENTITY_NAME_BYTES else None for each in rejections]
        self.add(topic.name, keys, list(map(Rejection.encode, rejections, sources, repeat(topic.value_bytes))))

    def advance(self, source: TopicPartition, position: int, urgent: bool, input_time: int | None = None) -> None:
        """`urgent` commits at once. `input_time` is the Kafka timestamp of the first record passed."""
        self._records += position - self.positions.get(source, position)
        self.positions[source] = position
        self._oldest_input = self._oldest_input or input_time or 0
        self.unreported.add(source)
        self._request(urgent)

    def hasten(self) -> None:
        """Asks for a commit at once."""
        self._request(urgent=True)

    def _request(self, urgent: bool) -> None:
        if self._waiting_since == math.inf:
            self._waiting_since = self._now()
        self._urgent |= urgent
        self.on_request()

    def due_at(self, gathering: bool = False) -> float:
        """When to commit. While more of a fetch is `gathering`, only a full transaction is due at once."""
        full = self.outbox.bytes > _FULL_BYTES or self._records >= self.allowance.records
        at_once = full or (self._urgent and not gathering)
        return self._waiting_since if at_once else self._waiting_since + _LONGEST_WAIT_SECONDS

    def reconcile(self, source: TopicPartition, position: int | None, held: range) -> int:
        """Where to read on from. Left to itself, a consumer would move to the start of the log without a word."""
        if position is None:
            position = self._context.manifest.starts.get(source)
        if position is None:
            return held.start
        require_within(source, position, held)
        if (lost := held.start - position) > 0:
            log.error(
                "INPUT LOST: Kafka deleted %d records of %s (offsets %d to %d) before they were read. Their slices "
                "count as empty. Raise the topic's retention, or add workers.",
                *(lost, f"{source.topic}[{source.partition}]", position, held.start - 1),
            )
            self._context.metrics.lost.inc(lost)
        return max(position, held.start)

    @property
    def has_room(self) -> bool:
        return self.ended or (self.outbox.bytes <= 2 * _FULL_BYTES and self._records < self.allowance.records)

    async def wait_for_room(self) -> None:
        if not self.has_room:
            self._request(urgent=True)  # the allowance may have shrunk since the last request
            self._room.clear()
            await self._room.wait()

    def take(self, with_offsets: bool) -> Part:
        """Call once the outbox has been emptied, with nothing awaited since, so that both describe one moment."""
        offsets = self._take_offsets() if with_offsets else {}
        part = Part(dict(self.positions), offsets, self._records, self._oldest_input)
        self._records = 0
        self._oldest_input = 0
        self._waiting_since = math.inf
        self._urgent = False
        self._room.set()
        return part

    def _take_offsets(self) -> dict[TopicPartition, int]:
        offsets = {source: max(self.positions[source], self.published.get(source, 0)) for source in self.unreported}
        self.unreported = set()
        return offsets

    def note_commit(self, part: Part) -> None:
        self.committed = part.positions
        self.commits += 1

    def end(self) -> None:
        """Nothing more is committed."""
        self.outbox = Outbox()
        self.ended = True
        self._room.set()

    def fail(self, error: BaseException, to_blame: bool) -> None:
        self.end()
        self._failure = self._failure or Failure(error, to_blame)
        self._failed.set()

    async def failure(self) -> Failure:
        """Waits for one."""
        await self._failed.wait()
        assert self._failure
        return self._failure
