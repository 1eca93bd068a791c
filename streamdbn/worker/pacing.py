"""Shares the event loop between inference, which blocks it, and the commits and requests that are waiting on it."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import Any, TypeVar

from streamdbn.inference.gaps import leap_cost
from streamdbn.native.lanes import WIDE
from streamdbn.tracking.compiled import CompiledModel
from streamdbn.worker.allowance import Allowance
from streamdbn.worker.kafka.record_columns import RecordColumns

_TURN_SECONDS = 0.1
_MOST_RECORDS = 8192

Items = TypeVar("Items", list[Any], RecordColumns)


class Pacer:
    def __init__(self, compiled: CompiledModel) -> None:
        # Where gaps are crossed slice by slice, any one record can take a second, whatever the last ones took.
        steady = compiled.timing.pause or leap_cost(compiled.template) is not None
        self._most = _MOST_RECORDS if steady else 2 * WIDE
        self.size = WIDE

    async def turns(self, lists: Iterable[list[Any]]) -> AsyncIterator[list[Any]]:
        """The parts, for a caller that waits for nothing else between them."""
        for part in self.parts(lists):
            began = time.monotonic()
            yield part
            await self.end_turn(len(part), time.monotonic() - began)

    def parts(self, lists: Iterable[Items], allowance: Allowance | None = None) -> Iterator[Items]:
        """The records in parts that take about a turn each."""
        for records in lists:
            start = 0
            while start < len(records):
                size = min(self.size, allowance.records) if allowance else self.size
                part = records[start : start + size]
                yield part
                start += len(part)

    async def end_turn(self, records: int, elapsed: float) -> None:
        """A part that was slower than a turn is followed by a pause."""
        self.note(records, elapsed)
        await asyncio.sleep(elapsed / 10 if elapsed > _TURN_SECONDS else 0)

    def note(self, records: int, elapsed: float) -> None:
        fitting = int(records * _TURN_SECONDS / (elapsed + 1e-6))
        self.size = max(WIDE, min(2 * self.size, self._most, fitting))
