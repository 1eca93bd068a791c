"""Two producers that both think they own a partition, on Apache Kafka. Neither fences the other's id."""

import asyncio
import contextlib

import pytest
from aiokafka import TopicPartition, errors

from streamdbn.config import load_config
from streamdbn.worker.kafka.cluster import Cluster
from streamdbn.worker.kafka.outbox import Outbox
from streamdbn.worker.kafka.producer import Tail, TopicGuard, fencing_producer


class Writer:
    def __init__(self, cluster, topic, producer):
        self.producer = producer
        self._cluster = cluster
        self._topic = topic
        self._partition = TopicPartition(topic.name, 0)
        self.tail = Tail(self._partition, 0)

    async def claim(self):
        """Gives what it has read."""
        (held,) = await self._cluster.bounds(self._partition)
        self.tail = Tail(self._partition, held.stop)
        return [record.value async for records in self._cluster.read(self._partition, held) for record in records]

    async def commit(self, *values):
        outbox = Outbox()
        outbox.add(self._topic, 0, [b"key"] * len(values), values)
        await self.producer.commit(outbox, {}, [self.tail])

    def hold_next_commit(self):
        """As if the process were paused after its check. Gives an event that says so, and one that wakes it."""
        paused, woken = asyncio.Event(), asyncio.Event()
        sender = self.producer._sender
        real = sender.commit

        async def commit():
            paused.set()
            await woken.wait()
            await real()

        sender.commit = commit
        return paused, woken


@pytest.fixture
def committed_after(app):
    app.broker.create(app.changelog)
    cluster = Cluster(load_config(app.config))

    async def play(scenario):
        topics = await cluster.describe([app.changelog])
        guard = TopicGuard(topics, [app.changelog], app.changelog)
        async with asyncio.timeout(120), contextlib.AsyncExitStack() as stack:
            producers = [await stack.enter_async_context(fencing_producer(cluster, own, guard)) for own in (1, 2)]
            await scenario(*(Writer(cluster, topics[app.changelog], producer) for producer in producers))

    def run(scenario):
        asyncio.run(play(scenario))
        return [message.value() for message in app.committed(app.changelog)]

    run.cluster = cluster
    return run


def refused():
    return pytest.raises(errors.KafkaError, match="beyond what was read")


def test_a_former_owner_cannot_commit_once_its_successor_has(committed_after):
    async def scenario(former, successor):
        await former.commit(b"1")
        assert await successor.claim() == [b"1"]
        await successor.commit(b"2")
        with refused():
            await former.commit(b"stale")

    assert committed_after(scenario) == [b"1", b"2"]


def test_a_claim_that_read_to_a_stale_end_commits_nothing(committed_after):
    async def scenario(former, successor):
        await former.commit(b"1")
        await successor.claim()
        await former.commit(b"2")
        with refused():
            await successor.commit(b"stale")

    assert committed_after(scenario) == [b"1", b"2"]


def test_a_claim_waits_for_a_former_owner_that_was_paused_after_its_check(committed_after):
    async def scenario(former, successor):
        paused, woken = former.hold_next_commit()
        committing = asyncio.create_task(former.commit(b"1"))
        await paused.wait()
        claiming = asyncio.create_task(successor.claim())
        await asyncio.wait([claiming], timeout=1)
        assert not claiming.done()
        woken.set()
        await committing
        assert await claiming == [b"1"]
        await successor.commit(b"2")

    assert committed_after(scenario) == [b"1", b"2"]


@pytest.mark.parametrize("first_commits", [True, False])
def test_of_two_open_transactions_the_second_commits_only_if_the_first_does_not(committed_after, first_commits):
    async def scenario(first, second):
        await second.commit(b"0")
        await first.claim()
        paused, woken = first.hold_next_commit()
        committing = asyncio.create_task(first.commit(b"first"))
        await paused.wait()
        waiting = asyncio.create_task(second.commit(b"second"))
        await asyncio.wait([waiting], timeout=1)
        assert not waiting.done()
        if first_commits:
            woken.set()
            await committing
            with refused():
                await waiting
        else:
            committing.cancel()
            await first.producer._sender.abort()
            await waiting

    assert committed_after(scenario) == [b"0", b"first" if first_commits else b"second"]


def test_each_transaction_leaves_just_one_marker_so_a_sole_owner_reads_nothing(committed_after):
    async def scenario(owner, _):
        committed_after.cluster.read = None
        for number in range(100):
            await owner.commit(b"%d" % number, b"x" * 900_000 * (number % 40 == 0), b"y" * 900_000 * (number % 40 == 0))
            assert owner.tail.end == 4 * number + 3

    assert len(committed_after(scenario)) == 300
