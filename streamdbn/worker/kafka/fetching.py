"""Fetches spans of committed records, over aiokafka's connections and on the caller's own event loop.

aiokafka's consumer costs more for each fetch than all the work on a few records, and asks again as soon as it is
answered. Once caught up, this asks every broker at the same moment, once a cycle, so that one commit serves them all.
After a quiet spell the request is already waiting, so a record waits for no cycle.
"""

import asyncio
import logging
import time
from dataclasses import dataclass
from typing import Any, NamedTuple

from aiokafka import AIOKafkaClient, TopicPartition, errors
from aiokafka.protocol.fetch import FetchRequest

from streamdbn.limits import MIB
from streamdbn.worker.kafka.spans import Span, read_span

log = logging.getLogger("streamdbn")

PARTITION_BYTES = 2 * MIB
FETCH_BYTES = 16 * MIB
_WAIT_MILLISECONDS = 500  # for which a broker holds a fetch that has nothing
_SHORT_WAIT_MILLISECONDS = 25  # while a partition is left out, since it cannot join a fetch that is waiting
_FRESH_SECONDS = 2
_RETRY_SECONDS = 0.1
_OTHER_ANSWERS_SECONDS = 0.003  # for which one broker's answer waits, so that the others' share its commit
_READ_COMMITTED = 1


@dataclass(slots=True)
class Fetching:
    """How one partition stands."""

    partition: TopicPartition
    position: int  # of the next fetch
    end: int | None = None  # the high watermark in the last answer. Records behind an open transaction are before it
    answered: float | None = None  # when that was, on the monotonic clock
    out_of_range: bool = False  # the partition does not hold the position, so it is fetched no more
    most_bytes: int = PARTITION_BYTES  # in one fetch. With 0, it is left out for now

    def fresh_end(self, now: float) -> int | None:
        """None unless the answer is recent."""
        return self.end if self.answered is not None and self.answered > now - _FRESH_SECONDS else None


class _Answer(NamedTuple):
    spans: dict[TopicPartition, Span]
    troubled: bool  # whether any partition had an error that may pass


class Fetcher:
    """Owns each partition's position, and its one span that has been fetched and not yet taken."""

    def __init__(self) -> None:
        self.partitions: dict[TopicPartition, Fetching] = {}  # those that have waited longest come first
        self.cycle_seconds = 0.0
        self._spans: dict[TopicPartition, Span] = {}
        self._paused = False
        self._next_cycle = 0.0
        self._changed = asyncio.Event()  # the partitions or their leaders
        self._fetched = asyncio.Event()
        self._wakes: dict[int, asyncio.Event] = {}  # by broker

    def fetch_from(self, partition: TopicPartition, offset: int) -> None:
        self.stop_fetching(partition)
        self.partitions[partition] = Fetching(partition, offset)
        self._changed.set()

    def stop_fetching(self, partition: TopicPartition) -> None:
        """What has been fetched and not taken is dropped."""
        self.partitions.pop(partition, None)
        self._spans.pop(partition, None)
        self._wake_all()

    def limit(self, partition: TopicPartition, most_bytes: int) -> None:
        """From its next fetch on. With 0 it is left out, and nothing that has been asked for is dropped."""
        fetching = self.partitions[partition]
        if not fetching.most_bytes:
            fetching.answered = time.monotonic()  # the broker is not to blame for the silence
        fetching.most_bytes = most_bytes
        self._wake_all()

    def pause(self) -> None:
        """`take` gives nothing until `resume`."""
        self._paused = True

    def resume(self) -> None:
        self._paused = False
        self._fetched.set()

    async def take(self) -> dict[TopicPartition, Span]:
        """Waits for some spans. Each begins where its partition's last ended. The next are fetched meanwhile."""
        while self._paused or not self._spans:
            self._fetched.clear()
            await self._fetched.wait()
        spans = self._spans
        self._spans = {}
        self._wake_all()
        return spans

    async def run(self, client: AIOKafkaClient) -> None:
        """Keeps a task fetching from each broker that leads a partition. Raises what waiting will not mend."""
        client.cluster.add_listener(lambda cluster: self._changed.set())
        tasks: list[asyncio.Task[None]] = []
        try:
            while True:
                self._changed.clear()
                for task in filter(asyncio.Task.done, tasks):
                    task.result()
                for leader in self._leaders(client) - self._wakes.keys():
                    self._wakes[leader] = asyncio.Event()
                    tasks.append(asyncio.create_task(self._keep_fetching(client, leader)))
                    tasks[-1].add_done_callback(lambda task: self._changed.set())
                self._wake_all()
                await self._changed.wait()
        finally:
            self._wakes = {}
            for task in tasks:
                task.cancel()

    def _wake_all(self) -> None:
        for wake in self._wakes.values():
            wake.set()

    def _leaders(self, client: AIOKafkaClient) -> set[int]:
        leaders = set()
        for partition in self.partitions:
            leader = client.cluster.leader_for_partition(partition)
            if leader is None or leader < 0:
                client.add_topic(partition.topic)
                client.force_metadata_update()
            else:
                leaders.add(leader)
            if partition.topic in client.cluster.unauthorized_topics:
                raise errors.TopicAuthorizationFailedError(partition.topic)
        return leaders

    async def _keep_fetching(self, client: AIOKafkaClient, leader: int) -> None:
        while True:
            wanted = await self._wanted_from(client, leader)
            spans, troubled = await self._fetch(client, leader, wanted)
            if troubled:
                client.force_metadata_update()
            if spans:
                self._spans |= spans
                await self._announce_and_rest(spans)
            elif troubled:
                await asyncio.sleep(_RETRY_SECONDS)

    async def _wanted_from(self, client: AIOKafkaClient, leader: int) -> dict[Any, Fetching]:
        """Waits until all that this broker last gave has been taken, or the others would be fetched without it."""
        leader_of = client.cluster.leader_for_partition
        while True:
            wanted = {
                partition: each
                for partition, each in self.partitions.items()
                if leader_of(partition) == leader and each.most_bytes and not each.out_of_range
            }
            if wanted and self._spans.keys().isdisjoint(wanted):
                return wanted
            self._wakes[leader].clear()
            await self._wakes[leader].wait()

    async def _announce_and_rest(self, spans: dict[TopicPartition, Span]) -> None:
        if behind := [partition for partition, span in spans.items() if not span.exhaustive]:
            # A fetch has room for only so much, and a batch that is larger comes only if its partition is first.
            for partition in behind:
                self.partitions[partition] = self.partitions.pop(partition)
            self._fetched.set()
            return
        if len(self._wakes) > 1:
            asyncio.get_running_loop().call_later(_OTHER_ANSWERS_SECONDS, self._fetched.set)
        else:
            self._fetched.set()
        now = time.monotonic()
        if now >= self._next_cycle:
            self._next_cycle = now + self.cycle_seconds
        await asyncio.sleep(self._next_cycle - now)

    async def _fetch(self, client: AIOKafkaClient, leader: int, wanted: dict[Any, Fetching]) -> _Answer:
        asked = {partition: each.position for partition, each in wanted.items()}
        topics: dict[str, list[tuple[int, int, int]]] = {}
        for (topic, number), position in asked.items():
            topics.setdefault(topic, []).append((number, position, wanted[topic, number].most_bytes))
        all_wanted = all(each.most_bytes for each in self.partitions.values())
        wait = _WAIT_MILLISECONDS if all_wanted else _SHORT_WAIT_MILLISECONDS
        try:
            request = FetchRequest(wait, 1, FETCH_BYTES, _READ_COMMITTED, list(topics.items()))
            response = await client.send(leader, request)
        except errors.KafkaError as error:
            if not error.retriable:
                raise
            log.debug("A fetch will be sent again: %s", error)
            return _Answer({}, troubled=True)
        spans = {}
        troubled = not response.topics
        for topic, answers in response.topics:
            for answer in answers:
                fetching = wanted[topic, answer[0]]
                partition = fetching.partition
                # It may have been stopped or moved meanwhile, or a new leader may have answered first.
                if self.partitions.get(partition) is not fetching or fetching.position != asked[partition]:
                    continue
                if partition in self._spans:
                    continue
                if code := answer[1]:
                    troubled = True
                    _note_error(fetching, code)
                elif span := _take_answer(fetching, answer, response.API_VERSION):
                    spans[partition] = span
        return _Answer(spans, troubled)


def _take_answer(fetching: Fetching, answer: tuple[Any, ...], version: int) -> Span | None:
    _, _, fetching.end, stable, *_, data = answer
    fetching.answered = time.monotonic()
    if not data:
        return None
    aborted = answer[-3] if version >= 11 else answer[-2]  # version 11 puts a preferred replica after it
    span = read_span(fetching.partition, data, fetching.position, stable, aborted)
    fetching.position = span.end
    return span if span.end > span.start else None


def _note_error(fetching: Fetching, code: int) -> None:
    error = errors.for_code(code)
    if error is errors.OffsetOutOfRangeError:
        fetching.out_of_range = True
    elif error is errors.TopicAuthorizationFailedError:
        raise error(fetching.partition.topic)
    elif not error.retriable:
        log.warning("Cannot fetch from %s[%d]: %s", *fetching.partition, error.__name__)
