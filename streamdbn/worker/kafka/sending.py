"""Kafka's protocol for a producer, over aiokafka's connections: sequence numbers, transactions and retries.

aiokafka's own producer passes each step through a queue, a task and a future for each partition, which costs several
times what a small transaction does. Here a step is one request, sent again until it succeeds or can never succeed. The
caller sets the deadline. After any error or cancellation the sender is spent, and can only abort.
"""

import asyncio
import logging
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from aiokafka import AIOKafkaClient, TopicPartition, errors
from aiokafka.client import ConnectionGroup, CoordinationType
from aiokafka.protocol import transaction as requests
from aiokafka.protocol.produce import ProduceRequest

from streamdbn.config.kafka import Compression
from streamdbn.limits import MIB
from streamdbn.worker.kafka.batches import Author, Batch
from streamdbn.worker.kafka.outbox import Outbox
from streamdbn.worker.kafka.wire import Pieces

log = logging.getLogger("streamdbn")

TRANSACTION_SECONDS = 30

_ALL_REPLICAS = -1
_REPLICATION_MILLISECONDS = 40_000
_MOST_REQUEST_BYTES = 32 * MIB
_HEADER_BYTES = 1024  # of a request, with the names of the client and the transaction
_ENTRY_BYTES = 270  # the most that a request needs to say where a batch goes
_SEQUENCES = 2**31
# The first retries must be quick, for latency. Kept up through an outage, they would flood the broker.
_FIRST_BACKOFF_SECONDS = 0.002
_LONGEST_BACKOFF_SECONDS = 0.5
_BACKOFF_SHARE = 0.05  # of the time that the step has taken so far
_BUSY = (errors.ConcurrentTransactions, errors.CoordinatorLoadInProgressError)
_ABSENT = (errors.CoordinatorNotAvailableError, errors.NotCoordinatorError)

Item = TypeVar("Item")
Coordinator = tuple[int, str]  # its type, and the transactional id or the group


class _Backoff:
    def __init__(self) -> None:
        self._began = time.monotonic()

    async def wait(self) -> None:
        grown = _BACKOFF_SHARE * (time.monotonic() - self._began)
        await asyncio.sleep(min(max(grown, _FIRST_BACKOFF_SECONDS), _LONGEST_BACKOFF_SECONDS))


@dataclass(slots=True)
class _Queue:
    """One partition's batches. Only the first is ever in flight, so they cannot overtake each other."""

    batches: deque[Batch]
    sealed: Pieces | None = None  # the first, which is sent again to the byte if it has to be
    first_offset: int | None = None
    end_offset: int = 0


class Sender:
    """Owns a producer's id, its sequence numbers and its open transaction. With no `transactional_id` it has none."""

    def __init__(self, client: AIOKafkaClient, transactional_id: str | None, most_request_bytes: int | None) -> None:
        self.client = client
        self._name = transactional_id
        self._room = min(most_request_bytes or _MOST_REQUEST_BYTES, _MOST_REQUEST_BYTES) - _HEADER_BYTES
        self._author = Author(-1, -1, transactional=transactional_id is not None)
        self._coordinator: Coordinator | None = None
        if transactional_id is not None:
            self._coordinator = (CoordinationType.TRANSACTION, transactional_id)
        self._nodes: dict[Coordinator, int] = {}
        self._sequences: Counter[TopicPartition] = Counter()
        self._enlisted: set[TopicPartition] = set()
        self._throttled_until = 0.0
        self._in_transaction = False
        self._cut_short = False  # records may still be on their way

    async def start(self) -> None:
        """Fences whichever producer had this transactional id, and ends that one's transaction."""
        request = requests.InitProducerIdRequest(self._name, TRANSACTION_SECONDS * 1000)
        response = await self._ask(self._coordinator, request, _raise_own_error)
        self._author = self._author._replace(id=response.producer_id, epoch=response.producer_epoch)

    def throttled_seconds(self) -> float:
        """A broker that enforces a quota answers at once, and then reads nothing for this long."""
        return max(self._throttled_until - time.monotonic(), 0.0)

    async def _enlist(self, partitions: Iterable[TopicPartition]) -> None:
        """Adds them to the transaction, which this begins if none is open. That waits for the last one's markers."""
        if new := set(partitions) - self._enlisted:
            self._in_transaction = True
            topics = _by_topic((partition.topic, partition.partition) for partition in new)
            await self._ask(self._coordinator, requests.AddPartitionsToTxnRequest(*self._identity, topics), _raise_any)
            self._enlisted |= new

    async def send(self, outbox: Outbox) -> dict[TopicPartition, range]:
        """Gives the offsets from each partition's first message to its last."""
        queues = {partition: _Queue(deque(batches)) for partition, batches in outbox.batches.items()}
        outbox.batches = {}
        if self._author.transactional:
            await self._enlist(queues)
        backoff = _Backoff()
        try:
            while waiting := {partition: queue for partition, queue in queues.items() if queue.batches}:
                if not await self._send_round(waiting, outbox.compression):
                    await backoff.wait()
        except asyncio.CancelledError:
            self._cut_short = True
            raise
        return {partition: range(queue.first_offset or 0, queue.end_offset) for partition, queue in queues.items()}

    async def send_offsets(self, offsets: Mapping[TopicPartition, int], group: str) -> None:
        self._in_transaction = True
        await self._ask(self._coordinator, requests.AddOffsetsToTxnRequest(*self._identity, group), _raise_own_error)
        topics = _by_topic((each.topic, (each.partition, offset, "")) for each, offset in offsets.items())
        request = requests.TxnOffsetCommitRequest(self._name, group, self._author.id, self._author.epoch, topics)
        await self._ask((CoordinationType.GROUP, group), request, _raise_any)

    async def commit(self) -> None:
        await self._end_transaction(commit=True)

    async def abort(self) -> None:
        """Not if records could arrive after the marker, and open a transaction that nobody ends. A fence is safe."""
        if not self._cut_short:
            await self._end_transaction(commit=False)

    async def _end_transaction(self, commit: bool) -> None:
        if self._in_transaction:
            await self._ask(self._coordinator, requests.EndTxnRequest(*self._identity, commit), _raise_own_error)
            self._in_transaction = False
            self._enlisted = set()

    @property
    def _identity(self) -> tuple[str | None, int, int]:
        return self._name, self._author.id, self._author.epoch

    async def _ask(self, coordinator: Coordinator | None, request: Any, check: Callable[[Any], None]) -> Any:
        """Asks that coordinator, or any broker, until `check` passes the response."""
        backoff = _Backoff()
        while True:
            try:
                response = await self.client.send(
                    await self._node_of(coordinator), request, group=ConnectionGroup.COORDINATION
                )
                check(response)
            except _BUSY:
                pass
            except errors.KafkaError as error:
                if not (error.retriable or isinstance(error, _ABSENT)):
                    raise
                log.debug("%s will be sent again: %s", type(request).__name__, error)
                self._nodes.pop(coordinator, None)  # type: ignore[arg-type]
                self.client.force_metadata_update()
            else:
                return response
            await backoff.wait()

    async def _node_of(self, coordinator: Coordinator | None) -> int:
        if coordinator is None:
            return int(self.client.get_random_node())
        if coordinator not in self._nodes:
            self._nodes[coordinator] = await self.client.coordinator_lookup(*coordinator)
        return self._nodes[coordinator]

    async def _send_round(self, waiting: dict[TopicPartition, _Queue], compression: Compression) -> bool:
        """One request to each leader. Says whether all went well."""
        by_leader: dict[int | None, dict[TopicPartition, _Queue]] = defaultdict(dict)
        leader_of = self.client.cluster.leader_for_partition
        for partition, queue in waiting.items():
            by_leader[leader_of(partition)][partition] = queue
        sends = [self._send_to(leader, queues, compression) for leader, queues in by_leader.items()]
        if len(sends) == 1:
            return await sends[0]
        outcomes = await asyncio.gather(*sends, return_exceptions=True)
        for outcome in outcomes:
            if isinstance(outcome, BaseException):
                raise outcome
        return all(outcomes)

    async def _send_to(
        self, leader: int | None, queues: dict[TopicPartition, _Queue], compression: Compression
    ) -> bool:
        if leader is None or leader < 0:
            await self._find_leaders({partition.topic for partition in queues})
            return False
        topics = _by_topic(self._first_batches(queues, compression))
        try:
            response = await self.client.send(
                leader, ProduceRequest(self._name, _ALL_REPLICAS, _REPLICATION_MILLISECONDS, topics)
            )
            if response.throttle_time_ms:
                until = time.monotonic() + response.throttle_time_ms / 1000
                self._throttled_until = max(self._throttled_until, until)
            self._take_receipts(response, queues)
        except errors.KafkaError as error:
            if not error.retriable:
                raise
            log.debug("Records will be sent again: %s", error)
            self.client.force_metadata_update()
            return False
        return True

    async def _find_leaders(self, topics: set[str]) -> None:
        for topic in topics:
            self.client.add_topic(topic)
        await self.client.force_metadata_update()
        if forbidden := topics & self.client.cluster.unauthorized_topics:
            raise errors.TopicAuthorizationFailedError(min(forbidden))

    def _first_batches(
        self, queues: dict[TopicPartition, _Queue], compression: Compression
    ) -> list[tuple[str, tuple[int, Pieces]]]:
        """Of as many partitions as fit in one request."""
        entries: list[tuple[str, tuple[int, Pieces]]] = []
        room = self._room
        for partition, queue in queues.items():
            batch = queue.batches[0]
            room -= batch.most_bytes + _ENTRY_BYTES
            if room < 0 and entries:
                break
            queue.sealed = queue.sealed or batch.seal(self._author, self._sequences[partition], compression)
            entries.append((partition.topic, (partition.partition, queue.sealed)))
        return entries

    def _take_receipts(self, response: Any, queues: dict[Any, _Queue]) -> None:
        """Notes the batches that were written, and then raises for any that was not."""
        refusals = []
        for topic, receipts in response.topics:
            for number, code, offset, *_ in receipts:
                if code:
                    refusals.append(_error(code, topic))
                    continue
                partition: Any = (topic, number)
                queue = queues[partition]
                count = queue.batches.popleft().count
                queue.sealed = None
                if queue.first_offset is None:
                    queue.first_offset = offset
                queue.end_offset = offset + count
                self._sequences[partition] = (self._sequences[partition] + count) % _SEQUENCES
        if refusals:
            raise min(refusals, key=lambda error: error.retriable)


def _by_topic(entries: Iterable[tuple[str, Item]]) -> list[tuple[str, list[Item]]]:
    topics = defaultdict(list)
    for topic, item in entries:
        topics[topic].append(item)
    return list(topics.items())


def _error(code: int, *subject: str) -> Any:
    kind = errors.for_code(code)
    return errors.ProducerFenced() if kind is errors.InvalidProducerEpoch else kind(*subject)


def _raise_own_error(response: Any) -> None:
    if response.error_code:
        raise _error(response.error_code)


def _raise_any(response: Any) -> None:
    """Of a response with a code for each partition. Those that were not attempted say nothing of the cause."""
    causes = [_error(code, topic) for topic, codes in response.errors for _, code in codes if code]
    if causes:
        raise min(causes, key=lambda error: isinstance(error, errors.OperationNotAttempted))
