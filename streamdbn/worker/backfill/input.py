"""What the input on Kafka tells a backfill: where each entity belongs, and how much of it the history has too."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import aclosing

import numpy as np
from aiokafka import TopicPartition

from streamdbn.arrays import Ints
from streamdbn.errors import ConfigError, shown
from streamdbn.ingest.decoding import Decoded
from streamdbn.ingest.intake import Intake
from streamdbn.tracking.compiled import CompiledModel
from streamdbn.tracking.state import Batch
from streamdbn.worker.kafka.cluster import Cluster
from streamdbn.worker.kafka.partitioners import Partitioner, partitions_of
from streamdbn.worker.kafka.record_columns import RecordColumns
from streamdbn.worker.registry_retry import RegistryRetry

_SURVEYED_RECORDS = 1_000_000


class Homes:
    """Owns the partition of each entity: that of its records in the input, or else the one that they will come in."""

    def __init__(self, partitions: int, seen: Mapping[bytes, int], named: Partitioner | None) -> None:
        """Unless a partitioner is `named`, all those that explain the `seen` entities must agree."""
        self._partitions = partitions
        self._known = dict(seen)
        self._has_input = bool(seen)
        self._possible = [named] if named is not None else list(filter(self._explains_known, Partitioner))

    def of(self, keys: Sequence[bytes]) -> Ints:
        if new := list(set(keys).difference(self._known)):
            self._known.update(zip(new, self._place(new), strict=True))
        return np.fromiter(map(self._known.__getitem__, keys), np.int64, len(keys))

    def _explains_known(self, partitioner: Partitioner) -> bool:
        return bool(partitions_of(list(self._known), partitioner, self._partitions).tolist() == [*self._known.values()])

    def _place(self, keys: list[bytes]) -> list[int]:
        choices = np.array([partitions_of(keys, each, self._partitions) for each in self._possible])
        if not self._possible:
            raise self._unknown_home(min(keys), "no usual partitioner explains the others' partitions")
        if doubtful := np.flatnonzero(np.ptp(choices, axis=0)).tolist():
            shows = "the others do not show" if self._has_input else "nothing there shows"
            raise self._unknown_home(min(keys[index] for index in doubtful), f"{shows} how producers choose one")
        places: list[int] = choices[0].tolist()
        return places

    def _unknown_home(self, key: bytes, cause: str) -> ConfigError:
        return ConfigError(
            f"The past of {shown(key.decode())} must be stored in the partition that its records will come in, but it "
            f"has none in the input, and {cause}. Start the producers first; or name their partitioner, with "
            "--partitioner java, librdkafka or sarama; or re-key the stream, with "
            '`input.entity: {field: $key, match: "(.+)"}`.'
        )


class Fingerprints:
    """Owns a hash of the entity, the time and the kind of each record in the history."""

    def __init__(self) -> None:
        self._parts = [np.zeros(0, np.int64)]

    def add(self, entities: Sequence[str], batch: Batch) -> Batch:
        """As a processor's `screen`."""
        self._parts.append(fingerprints_of(entities, batch))
        return batch

    def in_order(self) -> Ints:
        return np.sort(np.concatenate(self._parts))


def fingerprints_of(entities: Sequence[str], batch: Batch) -> Ints:
    records = zip(entities, batch.times.tolist(), batch.kinds.tolist(), strict=True)
    return np.fromiter(map(hash, records), np.int64, len(entities))


class InputReader:
    """Reads the input as a worker would, and applies none of it."""

    def __init__(self, cluster: Cluster, compiled: CompiledModel) -> None:
        self._cluster = cluster
        self._most = compiled.most_records
        self._intake = Intake(compiled.config, compiled.columns, Counter(), mapped=True)
        self._registry = RegistryRetry()

    async def entities(self, sources: list[TopicPartition]) -> dict[bytes, int]:
        """The partition of each entity in the newest records."""
        seen = {}
        for source, held in zip(sources, await self._cluster.bounds(*sources, committed=True), strict=True):
            async for records in self._cluster.read_columns(source, held[-(_SURVEYED_RECORDS // len(sources)) :]):
                newest = {key: index for index, key in enumerate(records.keys.tolist())}
                for _, decoded in await self._decode(records.select(sorted(newest.values()))):
                    seen.update({entity.encode(): source.partition for entity in decoded.entities if entity})
        return seen

    async def end_of_overlap(self, source: TopicPartition, offsets: range, history: Ints) -> int:
        """The offset after the first messages, for as long as the history has all their usable records."""
        end = offsets.start
        async with aclosing(self._cluster.read_columns(source, offsets)) as parts:
            async for records in parts:
                for positions, decoded in await self._decode(records):
                    usable = np.ones(len(positions), bool)
                    usable[list(decoded.rejections)] = False
                    prints = fingerprints_of(decoded.entities, decoded.batch)
                    is_new = usable & (history.take(history.searchsorted(prints), mode="clip") != prints)
                    if is_new.any():
                        return int(positions[is_new][0])
                    if usable.any():
                        end = int(positions[usable][-1]) + 1
        return end

    async def _decode(self, records: RecordColumns) -> list[tuple[Ints, Decoded]]:
        """In parts, each with the offsets of its records' messages."""
        return await self._registry.call(lambda: list(self._parts(records))) if records else []

    def _parts(self, records: RecordColumns) -> Iterator[tuple[Ints, Decoded]]:
        messages = records.as_messages()
        unpacked = self._intake.unpack(messages)
        for start, decoded in self._intake.decode(unpacked, time.time_ns() // 1000, self._most):
            yield messages.positions[unpacked.origins[start : start + len(decoded.entities)]], decoded
