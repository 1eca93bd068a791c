"""The clocks that a partition's logic reads. They are passed in, so that a test can move them."""

import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple


class Clock(NamedTuple):
    monotonic: Callable[[], float] = time.monotonic
    unix: Callable[[], float] = time.time


class EndWatch:
    """Whether a reader keeps up with a log: it has read all that the log held at most `grace` seconds ago.

    The end is the high watermark. The last stable offset will not do, since records wait beyond it for as long as
    anybody's transaction is open. The grace is for a busy log, whose end a reader seldom sees itself reach.
    """

    def __init__(self, grace: float) -> None:
        self._grace = grace
        self._ends: deque[tuple[float, int]] = deque()  # when each was seen, oldest first

    def keeps_up(self, position: int, end: int | None, now: float) -> bool:
        """`end` is None if it is not known just now."""
        if end is None:
            return False
        self._ends.append((now, end))
        while self._ends[0][0] < now - self._grace:
            self._ends.popleft()
        _, oldest_end = self._ends[0]
        return position >= oldest_end
