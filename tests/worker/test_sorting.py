import random

import pytest
from aiokafka import TopicPartition

from streamdbn.worker.kafka.record_columns import RecordColumns
from streamdbn.worker.kafka.spans import Span, columns_in
from streamdbn.worker.rekeying import headers
from streamdbn.worker.rekeying.sorting import Sorter
from tests.support.memory_kafka import Record, as_batches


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


@pytest.mark.parametrize("seed", range(20))
def test_sorting_that_stops_after_any_record_goes_on_with_the_next(seed):
    choose = random.Random(seed)
    log, due = random_log(choose)
    end = log[-1].offset + 1
    applied = []
    position = 0
    sorter = Sorter(0)
    while position < end:
        stop = min(sorter.fetched + choose.randint(1, 60), end)
        batches = as_batches([record for record in log if sorter.fetched <= record.offset < stop])
        span = sorter.sort(Span(sorter.fetched, stop, batches, exhaustive=False))
        given = RecordColumns.joined(list(columns_in(span, position)))
        records = list(zip(given.offsets.tolist(), given.values.tolist(), strict=True))
        if records and choose.random() < 0.5:
            records = records[: choose.randint(1, len(records))]
            position = records[-1][0] + 1
            sorter = Sorter(sorter.restart_for(position))
        else:
            position = max(position, span.end)
        applied += [int(value) for _, value in records]
    assert applied == due
