"""Shares the event loop between inference, which blocks it, and the commits and requests that are waiting on it."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from typing import Any

from streamdbn.inference.gaps import leap_cost
from streamdbn.native.lanes import WIDE
from streamdbn.tracking.compiled import CompiledModel

_TURN_SECONDS = 0.1
_MOST_RECORDS = 8192


class Pacer:
    def __init__(self, compiled: CompiledModel) -> None:
        # Where gaps are crossed slice by slice, any one record can take a second, whatever the last ones took.
        steady = compiled.timing.pause or leap_cost(compiled.template) is not None
        self.size, self._most = WIDE, _MOST_RECORDS if steady else 2 * WIDE

    async def turns(self, lists: Iterable[list[Any]]) -> AsyncIterator[list[Any]]:
        """The records in parts that take about a turn each. A slower part is followed by a pause."""
        for records in lists:
            start = 0
            while start < len(records):
                began, part = time.monotonic(), records[start : start + self.size]
                yield part
                start, elapsed = start + len(part), time.monotonic() - began
                self.size = max(WIDE, min(2 * self.size, self._most, int(len(part) * _TURN_SECONDS / (elapsed + 1e-6))))
                await asyncio.sleep(elapsed / 10 if elapsed > _TURN_SECONDS else 0)
