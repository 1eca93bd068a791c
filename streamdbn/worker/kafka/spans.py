"""From fetched spans to records, and to the messages that the operator takes."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from streamdbn.ingest.messages import Messages
from streamdbn.worker.kafka.patches import Span

_RECORDS_AT_ONCE = 4096


def records_in(span: Span, start: int) -> Iterator[list[Any]]:
    """The span's records from the offset `start` on, in lists small enough to stay in the CPU's cache."""
    records: list[Any] = []
    for batch in span.batches:
        records += batch if batch.base_offset >= start else [record for record in batch if record.offset >= start]
        if len(records) >= _RECORDS_AT_ONCE:
            yield records
            records = []
    if records:
        yield records


def as_messages(records: list[Any]) -> Messages:
    keys = [record.key for record in records]
    values = [record.value or b"" for record in records]
    first, last = records[0].offset, records[-1].offset
    offsets = np.arange(first, last + 1) if last - first < len(records) else np.array([r.offset for r in records])
    return Messages(values, offsets, keys, lambda index: records[index].timestamp, lambda index: records[index].headers)
