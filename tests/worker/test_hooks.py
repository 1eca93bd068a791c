"""The private parts of aiokafka and Faust that the worker relies on, where a broker cannot be made to show them."""

import asyncio
import gc
import socket
import struct
import subprocess
import sys
import time
import weakref
from types import SimpleNamespace
from unittest.mock import AsyncMock, MagicMock, patch

import pytest
import uvloop
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.conn import AIOKafkaConnection
from aiokafka.consumer.fetcher import Fetcher, FetchResult, PartitionRecords
from aiokafka.errors import KafkaConnectionError
from aiokafka.producer.transaction_manager import TransactionManager
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.memory_records import MemoryRecords

from streamdbn.errors import BrokerError
from streamdbn.worker.kafka import hooks, patches
from streamdbn.worker.kafka.hooks import Fetching
from streamdbn.worker.kafka.outbox import Outbox
from streamdbn.worker.kafka.patches import Span
from streamdbn.worker.kafka.spans import records_in
from streamdbn.worker.kafka.topics import Topic
from streamdbn.worker.partitions import Partitions

PARTITION = TopicPartition("topic", 0)


@pytest.fixture(autouse=True)
def patched():
    patches.apply_patches()


def partitions_on(cluster, app, spawn=None):
    context = MagicMock(cluster=cluster)
    with patch("streamdbn.worker.partitions.TopicGuard"):
        return Partitions(context, app, MagicMock(), spawn)


@pytest.mark.slow
def test_importing_the_worker_leaves_aiokafka_as_it_was():
    program = """
from aiokafka.consumer.fetcher import FetchResult
stock = FetchResult.getall
import streamdbn.worker.service
assert FetchResult.getall is stock
streamdbn.worker.kafka.patches.apply_patches()
assert FetchResult.getall is not stock
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)


def test_the_sequence_number_wraps_to_zero():
    async def wrap():
        manager = TransactionManager("id", 1000)
        manager.increment_sequence_number(PARTITION, 2**31 - 2)
        manager.increment_sequence_number(PARTITION, 5)
        return manager.sequence_number(PARTITION)

    assert asyncio.run(wrap()) == 3


def test_fetched_bytes_are_freed_without_the_cycle_collector():
    state = SimpleNamespace(position=0, paused=False, lso=0, consumed_to=lambda offset: None)
    source = PartitionRecords(PARTITION, MemoryRecords(b""), [], 0, None, patches.as_spans, True, 1)
    assignment = SimpleNamespace(active=True, state_value=lambda partition: state)
    result = FetchResult(PARTITION, assignment=assignment, partition_records=source, backoff=0)
    alive = weakref.ref(source)
    del source
    gc.disable()
    try:
        assert result.getall() == [Span(0, 0, [], exhaustive=True)]
        assert alive() is None
    finally:
        gc.enable()


def built(outbox, *additions, limit=1_000_000):
    sent = []

    async def send_batch(batch, topic, partition):
        batch._set_producer_state(7, 3, 100)
        sent.append(batch._build())
        return asyncio.sleep(0, SimpleNamespace(offset=0))

    for addition in additions:
        outbox.add(Topic("topic", 1, limit, None), 0, *addition)
    asyncio.run(outbox.send(SimpleNamespace(send_batch=send_batch)))
    return sent


def test_a_batch_is_to_the_byte_what_aiokafka_builds():
    values = [
        None,
        b"",
        *(bytes([size % 251]) * size for size in (1, 54, 55, 63, 64, 8180, 8191, 8192)),
        *[b"v"] * 9000,
    ]
    keys, origins = values[::-1], [b"%d" % k for k in range(len(values))]
    (ours,) = built(Outbox(), (keys[:70], values[:70], ("origin", origins[:70])), (keys[70:], values[70:]))
    theirs, now = (
        DefaultRecordBatchBuilder(2, 0, True, 7, 3, 100, 10**7),
        next(iter(MemoryRecords(ours).next_batch())).timestamp,
    )
    for k, (key, value) in enumerate(zip(keys, values, strict=True)):
        theirs.append(k, now, key, value, [("origin", origins[k])] * (k < 70))
    assert ours == bytes(theirs.build())


def test_a_marker_that_compaction_has_emptied_is_passed_over():
    # A transactional control batch at offset 0 with no record, then a batch of two records at offset 1.
    marker = struct.pack(">qiibIhiqqqhii", 0, 49, 0, 2, 0, 0x30, 0, 0, 0, 7, 0, -1, 0)
    (batch,) = built(Outbox(transactional=False), ([b"a", b"b"], [b"1", None]))
    source = PartitionRecords(
        PARTITION, MemoryRecords(marker + struct.pack(">q", 1) + batch[8:]), [], 0, None, None, True, 1
    )
    span = Span(0, 3, list(patches._committed_batches(source)), exhaustive=True)
    assert source.next_fetch_offset == 3
    assert [(record.offset, record.key, record.value) for records in records_in(span, 2) for record in records] == [
        (2, b"b", None)
    ]


def test_batches_keep_their_order_and_stay_within_the_topics_limit():
    values = [b"%d" % k + b"x" * (k * 37 % 1500) for k in range(400)]
    sent = built(Outbox(), *(([b"key"] * 80, values[start : start + 80]) for start in range(0, 400, 80)), limit=4000)
    assert max(map(len, sent)) <= 4000
    assert [record.value for data in sent for record in MemoryRecords(data).next_batch()] == values


def test_a_dropped_span_is_fetched_again_whether_or_not_another_follows_it():
    async def scenario(drive):
        applied, seeks = [], []

        async def record(found, *arguments):
            found.append(arguments[-1])

        async def answer(value):
            return value

        app = SimpleNamespace(
            rebalancing=False,
            fetch_from=lambda *place: record(seeks, *place),
            fetching=lambda: answer({PARTITION: Fetching(30, 30, None)}),
        )
        partitions = partitions_on(SimpleNamespace(bounds=lambda _: answer([range(30)])), app, asyncio.create_task)
        shard = SimpleNamespace(
            source=PARTITION,
            position=10,
            unfinished=False,
            transactions=SimpleNamespace(commits=0, ended=False),
            tick=lambda end: None,
            reconcile=lambda held: None,
            apply=lambda span: record(applied, span),
        )
        partitions.shards[PARTITION] = shard
        await drive(partitions)
        await asyncio.sleep(0)
        return applied, seeks

    async def watch_twice(partitions):
        await partitions.watch()
        await partitions.watch()

    assert asyncio.run(scenario(lambda partitions: partitions.apply(PARTITION, Span(20, 30, [], True)))) == ([], [10])
    assert asyncio.run(scenario(watch_twice)) == ([], [10])


def test_a_fetch_that_waits_for_its_turn_takes_cancelling_as_aiokafka_expects():
    async def cancelled():
        fetch = asyncio.create_task(
            Fetcher._proc_fetch_request(SimpleNamespace(asked_at=time.monotonic(), rest_seconds=60))
        )
        await asyncio.sleep(0)
        fetch.cancel()
        return await fetch

    assert asyncio.run(cancelled()) is False


def test_a_consumer_that_finds_the_broker_gone_tries_again():
    async def start(port):
        made, thread = [], object.__new__(hooks._Thread)

        def create(loop):
            made.append(AIOKafkaConsumer(bootstrap_servers=f"127.0.0.1:{port}"))
            if len(made) == 2:
                made[-1].start = made[-1].stop
            return made[-1]

        thread._create_consumer, thread.thread_loop = create, None
        await thread.on_start()
        return made

    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        assert [consumer._closed for consumer in asyncio.run(start(refusing.getsockname()[1]))] == [True, True]


def test_a_worker_stopped_while_its_consumer_starts_has_no_group_to_leave():
    async def leave():
        starting, stopped = AIOKafkaConsumer(), []
        consumer = SimpleNamespace(_thread=SimpleNamespace(_consumer=starting), stop_flow=lambda: stopped.append(True))
        await hooks.BatchApp.leave(SimpleNamespace(consumer=consumer))
        await starting.stop()
        return stopped

    assert asyncio.run(leave()) == []


def test_sending_on_a_connection_that_was_just_reset_is_a_kafka_error():
    async def send():
        with socket.create_server(("127.0.0.1", 0)) as listener:
            connection = AIOKafkaConnection(*listener.getsockname())
            connection._reader, connection._writer = await asyncio.open_connection(*listener.getsockname())
            connection._read_task = asyncio.create_task(asyncio.sleep(1))
            connection._writer.transport.abort()
            await asyncio.sleep(0)
            connection.send(MetadataRequest([]))

    with pytest.raises(KafkaConnectionError):
        uvloop.run(send())


def test_a_worker_that_the_group_no_longer_answers_ends_only_on_a_healthy_cluster():
    async def check(healthy):
        cluster = SimpleNamespace(is_healthy=AsyncMock(return_value=healthy), settings=MagicMock(session_timeout=10**7))
        partitions = partitions_on(cluster, SimpleNamespace(confirmed_at=-1e6))
        partitions._troubled_at -= 1000
        await partitions.check_membership()

    asyncio.run(check(healthy=False))
    with pytest.raises(BrokerError, match="has not answered"):
        asyncio.run(check(healthy=True))
