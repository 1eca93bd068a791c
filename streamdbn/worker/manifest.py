"""What an app's stored state was made with. The descriptor topic has the newest manifest, for a worker to start from.

Each changelog partition has a copy, written in the same transaction as its rows, so that workers with different
configs cannot misread each other's rows, in whatever order they start.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
from aiokafka import TopicPartition

from streamdbn.errors import BrokerError, StateError
from streamdbn.tracking.stored.descriptor import Descriptor, decode_descriptor
from streamdbn.worker.changelog import decode_positions, encode_positions


class _Stored(msgspec.Struct):
    descriptor: msgspec.Raw
    input: str
    partitions: int
    generation: int
    topic_ids: dict[str, str] = {}
    starts: msgspec.Raw = msgspec.Raw(b"[]")
    rebuilds: int = 0
    backfilling: bool = False
    shares: int = 0


class Manifest(NamedTuple):
    descriptor: Descriptor
    input: str
    partitions: int
    generation: int  # rises each time that the stored state is dropped or rebuilt
    topic_ids: Mapping[str, str]  # of the inputs and the topics that hold state, as far as they are known
    starts: Mapping[TopicPartition, int]  # where to read from with no position: by `kafka.start`, or after a loss
    rebuilds: int = 0  # how many of the latest generations were rebuilt from the input
    backfilling: bool = False  # a backfill has begun, and not ended
    # With re-keying: among how many partitions the sources are shared. It stays, or their positions would be lost.
    shares: int = 0

    @property
    def fresh_starts(self) -> int:
        """The generation in which entities last began anew, and so may have moved to other partitions."""
        return self.generation - self.rebuilds

    def encode(self) -> bytes:
        descriptor = msgspec.Raw(self.descriptor.encode())
        starts = msgspec.Raw(encode_positions(self.starts))
        fields: dict[str, Any] = self._asdict()
        fields.update(descriptor=descriptor, topic_ids=dict(self.topic_ids), starts=starts)
        return msgspec.json.encode(_Stored(**fields))

    def knows_another(self, topic: str, topic_id: str | None) -> bool:
        """Whether the topic that had this name is known to be a different one."""
        return topic_id is not None and self.topic_ids.get(topic, topic_id) != topic_id

    def keeps_rows_of(self, other: "Manifest") -> bool:
        """False if those rows are from before a fresh start."""
        if other.generation < self.generation:
            return False
        same_input = (other.input, other.partitions) == (self.input, self.partitions)
        if other.generation > self.generation or not same_input or not self.descriptor.reads(other.descriptor):
            raise StateError(
                f"Another worker has stored state for the model {other.descriptor.model}, in a form that this worker "
                "did not start with. Start this worker again with the same config and model as the others."
            )
        return True

    def carry_over(self, other: "Manifest", positions: Mapping[TopicPartition, int]) -> dict[TopicPartition, int]:
        """Of the positions that were stored under the other manifest, those that still mean the same records."""
        if other.input != self.input:
            return {}
        remade = {
            source.topic for source in positions if other.knows_another(source.topic, self.topic_ids.get(source.topic))
        }
        if remade and other.generation == self.generation:
            raise BrokerError(
                f"The topic {min(remade)} was recreated: it is not the one that the stored offsets are in. Use a new "
                "`kafka.app` to read it from its start."
            )
        return {source: position for source, position in positions.items() if source.topic not in remade}


def decode_manifest(data: bytes) -> Manifest:
    try:
        stored = msgspec.json.decode(data, type=_Stored)
    except msgspec.DecodeError as cause:
        raise StateError(
            f"The app's topics hold something other than its state ({cause}). Choose another `kafka.app`."
        ) from None
    fields = msgspec.structs.asdict(stored)
    fields.update(descriptor=decode_descriptor(bytes(stored.descriptor)), starts=decode_positions(bytes(stored.starts)))
    fields.update(shares=stored.shares or stored.partitions)
    return Manifest(**fields)
