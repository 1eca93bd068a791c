"""What an app's stored state was made with. The descriptor topic has the newest manifest, for a worker to start from.

Each changelog partition has a copy, written in the same transaction as its rows, so that workers with different
configs cannot misread each other's rows, in whatever order they start.
"""

import logging
from typing import NamedTuple

import msgspec
from aiokafka import TopicPartition

from streamdbn.config import Config
from streamdbn.errors import StateError
from streamdbn.tracking.compiled import CompiledModel
from streamdbn.tracking.stored.descriptor import Descriptor, IncompatibleStateError, decode_descriptor
from streamdbn.worker.changelog import MANIFEST, read_changelog
from streamdbn.worker.kafka.cluster import Cluster
from streamdbn.worker.kafka.topics import tracked_topic

log = logging.getLogger("streamdbn")


class _Stored(msgspec.Struct):
    descriptor: msgspec.Raw
    input: str
    partitions: int
    generation: int


class Manifest(NamedTuple):
    descriptor: Descriptor
    input: str
    partitions: int
    generation: int  # rises each time that every entity is started afresh

    def encode(self) -> bytes:
        return msgspec.json.encode(
            _Stored(msgspec.Raw(self.descriptor.encode()), self.input, self.partitions, self.generation)
        )

    def keeps_rows_of(self, other: "Manifest") -> bool:
        """False if those rows are from before a fresh start."""
        if other.generation < self.generation:
            return False
        if other[1:] != self[1:] or not self.descriptor.reads(other.descriptor):
            raise StateError(
                f"Another worker has stored state for the model {other.descriptor.model}, in a form that this worker "
                "did not start with. Start this worker again with the same config and model as the others."
            )
        return True


def decode_manifest(data: bytes) -> Manifest:
    try:
        stored = msgspec.json.decode(data, type=_Stored)
    except msgspec.DecodeError as cause:
        raise StateError(
            f"The app's topics hold something other than its state ({cause}). Choose another `kafka.app`."
        ) from None
    return Manifest(decode_descriptor(bytes(stored.descriptor)), stored.input, stored.partitions, stored.generation)


async def read_manifest(cluster: Cluster) -> Manifest | None:
    partition = TopicPartition(cluster.settings.descriptor_topic, 0)
    data = (await read_changelog(cluster, partition, *await cluster.bounds(partition))).manifest
    return None if data is None else decode_manifest(data)


async def write_manifest(cluster: Cluster, manifest: Manifest) -> None:
    data = manifest.encode()
    async with cluster.producer(enable_idempotence=True, max_request_size=2 * len(data) + 4096) as producer:
        await producer.send_and_wait(cluster.settings.descriptor_topic, data, MANIFEST, partition=0)


def _other_input(before: str, config: Config) -> str:
    if config.rekeyed or before == config.require_kafka().rekeyed_topic:
        change = f"re-keying has been turned {'on' if config.rekeyed else 'off'}"
    else:
        change = f"they were built from the topic {before}, not {tracked_topic(config)}"
    return f"{change}, so a fresh start reads the input from its beginning and publishes for all of it"


def continue_from(
    stored: Manifest | None, config: Config, partitions: int, afresh: bool
) -> tuple[CompiledModel, Manifest]:
    """`afresh` takes effect only where the state cannot be kept, so a flag left in a start script wipes nothing."""
    source, generation = tracked_topic(config), stored.generation if stored else 0
    try:
        if stored and stored.input != source:
            raise IncompatibleStateError(_other_input(stored.input, config))
        if stored and stored.partitions != partitions:
            raise IncompatibleStateError(
                f"{source} had {stored.partitions} partitions and now has {partitions}, so entities have moved"
            )
        compiled = CompiledModel(config, stored.descriptor if stored else None)
    except IncompatibleStateError as error:
        if not afresh:
            raise
        log.warning("Starting every entity afresh: %s.", error.difference)
        compiled, generation = CompiledModel(config), generation + 1
    return compiled, Manifest(compiled.descriptor, source, partitions, generation)
