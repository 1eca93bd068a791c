"""What a Sender and a Fetcher do with each answer that a broker can give. The brokers are a script."""

import asyncio
import struct
import time
from types import SimpleNamespace

import pytest
from aiokafka import TopicPartition, errors
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.protocol.transaction import AddPartitionsToTxnRequest, EndTxnRequest
from aiokafka.record.memory_records import MemoryRecords

from streamdbn.worker.kafka.batches import Author
from streamdbn.worker.kafka.fetching import Fetcher
from streamdbn.worker.kafka.outbox import Outbox
from streamdbn.worker.kafka.sending import Sender
from streamdbn.worker.kafka.topics import Topic

FIRST, SECOND = TopicPartition("topic", 0), TopicPartition("topic", 1)


class Brokers:
    """Stands in for aiokafka's client. Each request takes the next of its kind's `troubles`, or else succeeds."""

    def __init__(self, **troubles):
        self.cluster = self
        self.leaders = {FIRST: 1, SECOND: 1}
        self.logs = {FIRST: [], SECOND: []}  # of batches with one record each, when they are to be fetched
        self.requests = []
        self.lookups = 0
        self.unauthorized_topics = set()
        self.leader_for_partition = self.leaders.get
        self._troubles = troubles

    def add_listener(self, listener):
        self.announce = lambda: listener(self)

    def force_metadata_update(self):
        pass

    async def coordinator_lookup(self, kind, key):
        self.lookups += 1
        return 1

    def sent(self, kind):
        return [request for _, request in self.requests if isinstance(request, kind)]

    async def send(self, node, request, group=None):
        self.requests.append((node, request))
        troubles = self._troubles.get(type(request).__name__.removesuffix("Request"))
        trouble = troubles.pop(0) if troubles else errors.NoError
        await asyncio.sleep(60 if trouble is None else 0)
        if isinstance(trouble, Exception):
            raise trouble
        if isinstance(request, FetchRequest):
            return await self._fetched(request, trouble.errno)
        if isinstance(request, ProduceRequest):
            # The trouble is the first partition's alone.
            receipts = [(number, trouble.errno * (number == 0), 50) for number, _ in request._topics[0][1]]
            return SimpleNamespace(throttle_time_ms=0, topics=[("topic", receipts)])
        codes = [("topic", [(0, errors.OperationNotAttempted.errno * bool(trouble.errno)), (1, trouble.errno)])]
        return SimpleNamespace(error_code=trouble.errno, errors=codes, producer_id=7, producer_epoch=3)

    async def _fetched(self, request, code):
        answers = []
        for number, offset, _ in request.topics[0][1]:
            log = self.logs["topic", number]
            data = struct.pack(">q", offset) + log[offset][8:] if offset < len(log) else b""
            answers.append((number, code, len(log), len(log), 0, [], -1, data))
        if not code and not any(data for *_, data in answers):
            await asyncio.sleep(0.01)
        return SimpleNamespace(API_VERSION=11, topics=[("topic", answers)])

    def fill(self, partition, count):
        (batch,) = outbox_of({0: [b"value"]}).batches[FIRST]
        self.logs[partition] += [b"".join(batch.seal(Author(-1, -1, transactional=False), 0))] * count


def outbox_of(values):
    outbox = Outbox()
    for number, own in values.items():
        outbox.add(Topic("topic", 2, 2000, None), number, [b"key"] * len(own), own)
    return outbox


def batches_to(brokers, number):
    entries = [entry for request in brokers.sent(ProduceRequest) for entry in request._topics[0][1]]
    return [b"".join(pieces) for partition, pieces in entries if partition == number]


def transact(brokers, values, most_request_bytes=None, sequence=0):
    async def main():
        sender = Sender(brokers, "id", most_request_bytes)
        await sender.start()
        sender._sequences[FIRST] = sequence
        written = await sender.send(outbox_of(values))
        await sender.commit()
        return written

    return asyncio.run(main())


@pytest.mark.parametrize("trouble", [errors.NotLeaderForPartitionError, errors.KafkaConnectionError()])
def test_a_batch_is_sent_again_to_the_byte_and_before_the_next(trouble):
    brokers = Brokers(Produce=[trouble])
    transact(brokers, {0: [b"a" * 1500, b"b" * 1500], 1: [b"c"]})
    first, again, second = batches_to(brokers, 0)
    assert first == again
    assert [MemoryRecords(data).next_batch().base_sequence for data in (first, second)] == [0, 1]
    assert len(batches_to(brokers, 1)) == (2 if isinstance(trouble, Exception) else 1)


def test_the_sequence_number_wraps_to_zero():
    brokers = Brokers()
    transact(brokers, {0: [b"a"] * 5 + [b"b" * 1900]}, sequence=2**31 - 2)
    assert [MemoryRecords(data).next_batch().base_sequence for data in batches_to(brokers, 0)] == [2**31 - 2, 3]


def test_a_request_stays_within_its_limit():
    brokers = Brokers()
    written = transact(brokers, {0: [b"a" * 1500], 1: [b"b" * 1500]}, most_request_bytes=3500)
    assert [len(request._topics[0][1]) for request in brokers.sent(ProduceRequest)] == [1, 1]
    assert written == {FIRST: range(50, 51), SECOND: range(50, 51)}


def test_a_busy_coordinator_is_asked_again_and_an_absent_one_looked_for():
    brokers = Brokers(AddPartitionsToTxn=[errors.ConcurrentTransactions], EndTxn=[errors.NotCoordinatorError])
    transact(brokers, {0: [b"a"]})
    assert len(brokers.sent(AddPartitionsToTxnRequest)) == len(brokers.sent(EndTxnRequest)) == brokers.lookups == 2


@pytest.mark.parametrize(
    ("step", "answer", "raised"),
    [
        ("AddPartitionsToTxn", errors.InvalidProducerEpoch, errors.ProducerFenced),
        ("AddPartitionsToTxn", errors.TopicAuthorizationFailedError, errors.TopicAuthorizationFailedError),
        ("Produce", errors.InvalidProducerEpoch, errors.ProducerFenced),
        ("Produce", errors.MessageSizeTooLargeError, errors.MessageSizeTooLargeError),
        ("Produce", errors.OutOfOrderSequenceNumber, errors.OutOfOrderSequenceNumber),
    ],
)
def test_nothing_is_committed_after_a_refusal(step, answer, raised):
    brokers = Brokers(**{step: [answer]})
    with pytest.raises(raised):
        transact(brokers, {0: [b"a"], 1: [b"b"]})
    assert not brokers.sent(EndTxnRequest)


def test_a_transaction_whose_records_may_still_arrive_is_not_aborted():
    async def main():
        sender = Sender(brokers, "id", None)
        await sender.start()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(sender.send(outbox_of({0: [b"a"]})), 0.05)
        await sender.abort()

    brokers = Brokers(Produce=[None])
    asyncio.run(main())
    assert brokers.sent(ProduceRequest)
    assert not brokers.sent(EndTxnRequest)


def fetch(brokers, scenario):
    async def main():
        fetcher = Fetcher()
        running = asyncio.create_task(fetcher.run(brokers))
        playing = asyncio.create_task(scenario(fetcher))
        done, _ = await asyncio.wait([running, playing], timeout=30, return_when=asyncio.FIRST_COMPLETED)
        running.cancel()
        playing.cancel()
        return done.pop().result()

    return asyncio.run(main())


async def starts(fetcher, count):
    found = []
    while len(found) < count:
        found += [(partition.partition, span.start) for partition, span in (await fetcher.take()).items()]
    return found


def test_spans_follow_each_other_through_errors_and_a_change_of_leader():
    async def scenario(fetcher):
        fetcher.fetch_from(FIRST, 2)
        found = await starts(fetcher, 2)
        brokers.leaders[FIRST] = 2
        brokers.announce()
        return found + await starts(fetcher, 4)

    brokers = Brokers(Fetch=[errors.NoError, errors.KafkaConnectionError(), errors.NotLeaderForPartitionError])
    brokers.fill(FIRST, 8)
    assert fetch(brokers, scenario) == [(0, offset) for offset in range(2, 8)]
    assert brokers.requests[-1][0] == 2


@pytest.mark.parametrize("turns", range(8))
def test_what_was_fetched_from_a_former_position_is_never_given(turns):
    async def scenario(fetcher):
        fetcher.fetch_from(FIRST, 5)
        for _ in range(turns):
            await asyncio.sleep(0)
        fetcher.fetch_from(FIRST, 1)
        return await starts(fetcher, 2)

    brokers = Brokers()
    brokers.fill(FIRST, 8)
    assert fetch(brokers, scenario) == [(0, 1), (0, 2)]


def test_a_position_that_the_partition_does_not_hold_stays_where_it_is():
    async def scenario(fetcher):
        fetcher.fetch_from(FIRST, 5)
        await asyncio.sleep(0.25)
        return fetcher.partitions[FIRST]

    brokers = Brokers(Fetch=[errors.OffsetOutOfRangeError])
    brokers.fill(FIRST, 8)
    fetching = fetch(brokers, scenario)
    assert (fetching.out_of_range, fetching.position, len(brokers.requests)) == (True, 5, 1)


def test_a_topic_that_may_not_be_read_is_an_error():
    async def scenario(fetcher):
        fetcher.fetch_from(FIRST, 0)
        await fetcher.take()

    with pytest.raises(errors.TopicAuthorizationFailedError, match="topic"):
        fetch(Brokers(Fetch=[errors.TopicAuthorizationFailedError]), scenario)


def test_only_a_fetcher_that_has_caught_up_waits_for_the_next_cycle():
    async def scenario(fetcher):
        fetcher.cycle_seconds = 3600
        fetcher.fetch_from(FIRST, 0)
        await starts(fetcher, 3)
        brokers.fill(FIRST, 1)
        await asyncio.sleep(0.05)
        return fetcher.partitions[FIRST].fresh_end(time.monotonic())

    brokers = Brokers()
    brokers.fill(FIRST, 3)
    assert fetch(brokers, scenario) == 3
    assert len(brokers.requests) == 3
