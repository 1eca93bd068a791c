"""Which partitions go in which transaction, and under whose id. The producer is a stand-in."""

import asyncio
import contextlib

from aiokafka import errors

from streamdbn.worker.committer import Committer
from tests.support.driver import START, Driver
from tests.support.memory_kafka import MemoryProducer


class Scene:
    """A worker with four partitions, all served by its committer."""

    def __init__(self):
        self.app = Driver(partitions=4, kafka={"check_keys": False})
        self.app.run()
        (worker,) = self.app.workers
        worker.context.processor.warm_up()  # as a worker does, or compiling would outlast a commit's deadline
        self.shards = list(worker.shards.values())
        self.committer = Committer(worker.context, self._open)
        self.commits = []  # the id, and the partitions
        self.error = None
        self.claims = [contextlib.ExitStack() for _ in self.shards]

    @contextlib.asynccontextmanager
    async def _open(self, own):
        scene = self

        class Noting(MemoryProducer):
            async def commit(self, outbox, offsets, tails):
                if scene.error:
                    raise scene.error
                await super().commit(outbox, offsets, tails)
                scene.commits.append((own, [tail.changelog.partition for tail in tails]))

        yield Noting(self.app.kafka)

    async def receive(self, *partitions):
        for partition in partitions:
            self.app.send(f"p{partition}", {"time": START, "temperature": self.app.now % 50}, partition)
            shard = self.shards[partition]
            await shard.apply(self.app.kafka.fetch(shard.source, shard.position))
            await self.settle()

    async def settle(self):
        self.app.now += 0.02
        for _ in range(30):
            await asyncio.sleep(0)

    def play(self, scenario):
        async def main():
            for claim, shard in zip(self.claims, self.shards, strict=True):
                claim.enter_context(self.committer.serving(shard))
            running = asyncio.create_task(self.committer.run())
            await scenario(self)
            assert not running.done()
            running.cancel()

        asyncio.run(main())
        return self.commits


def test_the_partitions_of_one_fetch_share_a_transaction_and_an_idle_one_has_no_part():
    async def scenario(scene):
        with scene.committer.gathering():
            await scene.receive(3, 1, 2)
        await scene.settle()
        assert len(scene.app.posteriors()) == 3

    assert Scene().play(scenario) == [(0, [1, 2, 3])]


def test_after_a_rebalance_the_producer_has_the_id_of_a_partition_that_stayed():
    async def scenario(scene):
        await scene.receive(0)
        scene.committer.pause()
        await scene.receive(0, 2)
        scene.claims[0].close()
        await scene.settle()
        assert len(scene.commits) == 1
        scene.committer.resume()
        await scene.settle()
        assert [each["entity"] for each in scene.app.posteriors()] == ["p0", "p2"]

    assert Scene().play(scenario) == [(0, [0]), (1, [2])]


def test_a_failed_commit_ends_every_partition_and_blames_those_in_it():
    async def scenario(scene):
        scene.error = errors.ProducerFenced()
        await scene.receive(2)
        failures = [await shard.transactions.failure() for shard in scene.shards]
        assert [failure.to_blame for failure in failures] == [False, False, True, False]
        scene.error = None
        await scene.receive(1)
        await scene.committer.flush()

    assert Scene().play(scenario) == []
