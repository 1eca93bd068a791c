import random
from types import SimpleNamespace

import pytest
from aiokafka import TopicPartition

from streamdbn.tracking.stored.store import Replayed
from streamdbn.worker.kafka.record_columns import RecordColumns
from streamdbn.worker.kafka.spans import Span, columns_in
from streamdbn.worker.rekeying import headers
from streamdbn.worker.rekeying.share import Share, Stored
from tests.support.memory_kafka import Record, as_batches

PARTITION = TopicPartition("app-rekeyed", 0)


def headers_of(header, choose):
    """A free record may have been written by somebody else."""
    return choose.choice([(header,), (), (("a", None), ("b", b""))]) if header[0] == headers.FREE else (header,)


def random_log(choose):
    """Its messages, with gaps for markers, and their values in the order that is due."""
    writer = headers.Headers([TopicPartition("in", 0)])
    log, held, due = [], [], []
    offset = 0
    for kind in [*choose.choices([headers.HELD, headers.FREE, headers.RELEASE], [12, 3, 1], k=400), "last"]:
        offset += choose.choice([1, 1, 1, 2])
        rank = 100.0 if kind == "last" else float(choose.randrange(20))
        if kind == headers.HELD:
            held.append((rank, offset))
            header = (kind, writer.held([0], [0], [rank])[1].tolist()[0])
        elif kind == headers.FREE:
            due.append(offset)
            header = (kind, b"")
        else:
            due += [each for own, each in sorted(held) if own <= rank]
            held = [(own, each) for own, each in held if own > rank]
            header = (headers.RELEASE, headers.encode_level(rank))
        log.append(Record(offset, b"p7", b"%d" % offset, 0, headers_of(header, choose)))
    return log, due


class Reader:
    """A partition's share, with what a worker would commit for it."""

    def __init__(self, log):
        self.log = log
        self.available = range(log[-1].offset + 1)
        self.position = 0
        self.applied = []
        self.changelog = {}
        self.claim()

    def claim(self):
        self.positions = {PARTITION: self.position}
        stored = Stored.taken_from(Replayed.of(list(self.changelog.items())))
        self.share = Share(PARTITION, SimpleNamespace(positions=self.positions), stored)
        self.reconcile()

    def reconcile(self):
        self.position = self.positions[PARTITION] = max(self.position, self.available.start)
        self.share.reconcile(self.available)

    def go_on(self, choose):
        """For one fetch, or for a part of it and then as a new owner."""
        start = self.share.fetch_position
        stop = min(start + choose.randint(1, 60), self.available.stop)
        batches = as_batches([record for record in self.log if start <= record.offset < stop])
        span = self.share.sort(Span(start, stop, batches, exhaustive=False))
        given = RecordColumns.joined(list(columns_in(span, self.position)))
        stops = bool(given) and choose.random() < 0.5
        if stops:
            given = given[: choose.randint(1, len(given))]
        self.applied += map(int, given.values.tolist())
        self.position = given.offsets.item(-1) + 1 if stops else max(self.position, span.end)
        self.positions[PARTITION] = self.position
        self.changelog |= self.share.take_changes()
        if stops:
            self.claim()

    def finish(self, choose):
        while self.position < self.available.stop:
            self.go_on(choose)


@pytest.mark.parametrize("seed", range(20))
def test_sorting_that_stops_after_any_record_goes_on_with_the_next(seed):
    choose = random.Random(seed)
    log, due = random_log(choose)
    reader = Reader(log)
    reader.finish(choose)
    assert reader.applied == due
    assert not any(reader.changelog.values())


@pytest.mark.parametrize("seed", range(40))
def test_retention_that_deletes_held_records_costs_no_others_and_repeats_none(seed):
    choose = random.Random(seed)
    log, due = random_log(choose)
    reader = Reader(log)
    lost = set()
    while reader.position < reader.available.stop:
        reader.go_on(choose)
        if choose.random() < 0.2:
            start = min(reader.available.start + choose.randint(1, 60), reader.available.stop)
            reader.available = range(start, reader.available.stop)
            if start > reader.share.fetch_position and choose.random() < 0.5:
                reader.reconcile()
            else:
                reader.claim()
            lost |= set(range(start)) - set(reader.applied)
    assert reader.applied == [offset for offset in due if offset not in lost]


@pytest.mark.parametrize("seed", range(5))
def test_a_rebuild_takes_again_the_records_that_were_applied(seed):
    choose = random.Random(seed)
    log, due = random_log(choose)
    reader = Reader(log)
    while len(reader.applied) < len(due) / 2:
        reader.go_on(choose)
    reader.position = 0
    reader.applied = []
    reader.claim()
    reader.finish(choose)
    assert reader.applied == due
