"""Writes a mover's records for the re-keying topic, free or held, and the releases of those held."""

import math
import zlib
from collections.abc import Sequence

import numpy as np
from aiokafka import TopicPartition

from streamdbn.arrays import Floats, Ints
from streamdbn.limits import MIB
from streamdbn.tracking.stored.columns import Column
from streamdbn.worker.kafka.outbox import Outbox
from streamdbn.worker.kafka.topics import Topic
from streamdbn.worker.rekeying import headers
from streamdbn.worker.rekeying.waiting import Taken

# What one mover may have its readers keep in memory. Beyond that it waits for the others.
_MOST_HELD_BYTES = 48 * MIB
_READERS_BYTES_A_RECORD = 400  # beside its value

_HELD = np.dtype([("rank", np.float64), ("partition", np.int64), ("bytes", np.int64)])


class Moves:
    """Owns the messages for the next transaction, and knows of every record that this mover's shares have held."""

    def __init__(self, topic: Topic, sources: Sequence[TopicPartition], floors: Floats) -> None:
        """`floors` is kept at each source's highest held rank, so that none of its later records goes first.

        Those that it has already are a former owner's, whose records may be in any partition and of any lower rank.
        """
        self.outbox = Outbox()
        self._topic = topic
        self._headers = headers.Headers(sources)
        self._floors = floors
        self._inherited = float(floors.max(initial=-math.inf))
        self._held = np.zeros(0, _HELD)
        if self._inherited > -math.inf:
            self._note_held(np.full(topic.partitions, self._inherited), np.arange(topic.partitions), 0)

    @property
    def lowest_held(self) -> float:
        if not len(self._held):
            return math.inf
        return -math.inf if self._inherited > -math.inf else float(self._held["rank"].min())

    @property
    def highest_held(self) -> float:
        return float(self._held["rank"].max()) if len(self._held) else -math.inf

    @property
    def holds_enough(self) -> bool:
        return bool(len(self._held) and self._held["bytes"].sum() >= _MOST_HELD_BYTES)

    def add(self, taken: Taken, ranks: Floats, free_up_to: float) -> None:
        """`ranks` has each record's, and rises."""
        if not len(ranks):
            return
        keys = taken.keys.tolist()
        partitions = np.fromiter(map(zlib.crc32, keys), np.int64, len(keys)) % self._topic.partitions
        order = partitions.argsort(kind="stable")
        partitions = partitions[order]
        values = Column.of(taken.values[order].tolist())
        if not len(self._held) and ranks[-1] <= free_up_to:
            header = self._headers.free(taken.sources[order], taken.offsets[order])
        else:
            header = self._headers.held(taken.sources[order], taken.offsets[order], ranks[order])
            self._note_held(ranks[order], partitions, values.lengths + _READERS_BYTES_A_RECORD)
            self._floors[taken.sources] = ranks
        self.outbox.add(self._topic, partitions, taken.keys[order].tolist(), values, header)

    def release(self, level: float) -> None:
        """Every mover must have written all its records below that rank."""
        if not len(self._held):
            return
        going = self._held["rank"] <= level
        self.add_releases(np.bincount(self._held["partition"][going]).nonzero()[0], level)
        self._held = self._held[~going]
        if self._inherited <= level:
            self._inherited = -math.inf
        if self._inherited == -math.inf:
            self._floors[self._floors <= level] = -math.inf

    def add_releases(self, partitions: Ints, level: float) -> None:
        nothing = [None] * len(partitions)
        header = (headers.RELEASE, [headers.encode_level(level)] * len(partitions))
        self.outbox.add(self._topic, partitions, nothing, nothing, header)

    def _note_held(self, ranks: Floats, partitions: Ints, sizes: Ints | int) -> None:
        held = np.empty(len(ranks), _HELD)
        held["rank"] = ranks
        held["partition"] = partitions
        held["bytes"] = sizes
        self._held = np.concatenate([self._held, held])
