"""One claimed partition's part in re-keying."""

import logging

import msgspec
from aiokafka import TopicPartition

from streamdbn.tracking.stored.store import RESERVED, Changes, Replayed
from streamdbn.worker.kafka.spans import Span
from streamdbn.worker.rekeying.headers import topic_number
from streamdbn.worker.rekeying.sorting import Sorter, Turn
from streamdbn.worker.transactions import Transactions

log = logging.getLogger("streamdbn")

_KEY = RESERVED + b"rekeying"


def share_of(source: TopicPartition, shares: int) -> int:
    """It depends on no other source, so it stays when partitions or topics are added."""
    return int(topic_number(source.topic) + source.partition) % shares


class Bookmark(msgspec.Struct, frozen=True, omit_defaults=True):
    """With a position, it says just which records have been applied."""

    sort_from: int | None = None  # if that is before the position
    applied: Turn | None = None  # the last record's, while sorting again would come to it

    def is_cut_off(self, available: range) -> bool:
        """Whether retention has deleted records that sorting again would need."""
        return self.sort_from is not None and self.sort_from < available.start

    def sorter_for(self, position: int) -> Sorter:
        """A rebuild has moved the position back, and applies every record after it again."""
        start = position if self.sort_from is None else min(self.sort_from, position)
        return Sorter(start, self.applied if self.applied and self.applied.given < position else None)


class Stored(msgspec.Struct, omit_defaults=True):
    bookmark: Bookmark = Bookmark()
    held: list[tuple[str, int, float]] = []  # by source: the highest rank that it has moved and not released

    @classmethod
    def taken_from(cls, entries: Replayed) -> "Stored":
        """Its key is removed from a changelog's `entries`."""
        return msgspec.json.decode(entries.reserved.pop(_KEY, b"{}"), type=cls)


class Share:
    """Owns the partition's sorter, and the changelog's key for records that have been moved and are still held."""

    def __init__(self, partition: TopicPartition, transactions: Transactions, stored: Stored) -> None:
        self.transactions = transactions
        self.held = {TopicPartition(topic, number): rank for topic, number, rank in stored.held}
        self.first_bookmark = stored.bookmark  # for the position at which the claim begins
        self._partition = partition
        self._stored = stored
        self._sorter: Sorter | None = None

    def reconcile(self, available: range) -> None:
        """Call once the partition's position is within the offsets that it has."""
        position = self.transactions.positions[self._partition]
        if self._sorter is None:
            self._sorter = self.first_bookmark.sorter_for(position)
        if self._sorter.fetched < available.start:
            if available.start < position:
                log.error(
                    "INPUT LOST: Kafka deleted offsets %d to %d of %s[%d], some of whose records were still waiting "
                    "for their turn. Raise the topic's retention.",
                    *(self._sorter.fetched, available.start - 1, *self._partition),
                )
            self._sorter = Sorter(available.start, self._sorter.last_applied(position))

    @property
    def fetch_position(self) -> int:
        assert self._sorter
        return self._sorter.fetched

    @property
    def lowest_waiting(self) -> float:
        """The rank of the next record to be released in this partition, or NaN."""
        assert self._sorter
        return self._sorter.lowest_rank

    def sort(self, span: Span) -> Span:
        assert self._sorter
        return self._sorter.sort(span)

    def take_changes(self) -> Changes:
        """Call last before a commit, once the position is final."""
        assert self._sorter
        position = self.transactions.positions[self._partition]
        restart = self._sorter.restart_for(position)
        held = [(source.topic, source.partition, rank) for source, rank in self.held.items()]
        bookmark = Bookmark(restart if restart < position else None, self._sorter.last_applied(position))
        stored = Stored(bookmark, held)
        if stored == self._stored:
            return {}
        self._stored = stored
        return {_KEY: None if stored == Stored() else msgspec.json.encode(stored)}
