"""The private parts of aiokafka and Faust that the worker relies on, where a broker cannot be made to show them."""

import asyncio
import gc
import socket
import subprocess
import sys
import weakref
from types import SimpleNamespace
from unittest.mock import AsyncMock, MagicMock, patch

import pytest
import uvloop
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.conn import AIOKafkaConnection
from aiokafka.consumer.fetcher import FetchResult, PartitionRecords
from aiokafka.errors import KafkaConnectionError
from aiokafka.protocol.metadata import MetadataRequest

from streamdbn.errors import BrokerError
from streamdbn.worker.kafka import hooks, patches
from streamdbn.worker.kafka.spans import Span
from streamdbn.worker.partitions import Partitions

PARTITION = TopicPartition("topic", 0)


@pytest.fixture(autouse=True)
def patched():
    patches.apply_patches()


def partitions_on(cluster, app, spawn=None):
    context = MagicMock(cluster=cluster, router=None)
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


def test_fetched_bytes_are_freed_without_the_cycle_collector():
    state = SimpleNamespace(position=0, paused=False, lso=0, consumed_to=lambda offset: None)
    source = PartitionRecords(PARTITION, patches.Fetched(b""), [], 0, None, patches.as_spans, True, 1)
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


def test_every_unanswered_request_times_out():
    async def send():
        with socket.create_server(("127.0.0.1", 0)) as listener:
            connection = AIOKafkaConnection(*listener.getsockname(), request_timeout_ms=50)
            connection._reader, connection._writer = await asyncio.open_connection(*listener.getsockname())
            connection._versions = {MetadataRequest.API_KEY: (0, 5)}
            first = connection.send(MetadataRequest([]))
            connection._request_timeout = 0.3
            second = connection.send(MetadataRequest([]))
            for response in (first, second):
                await asyncio.wait([response], timeout=30)
                assert isinstance(response.exception(), TimeoutError)
            connection._writer.close()
            connection._reader = None

    uvloop.run(send())
