"""Finds the entities whose time is more than so long ago, without keeping them all in order."""

from bisect import insort

from streamdbn.tracking.state import NEVER


class Deadlines:
    """Owns each entity's time. One that is put straight into `times` must not be before the last `now`."""

    def __init__(self, after: int) -> None:
        self.after = after
        self.times: dict[str, int] = {}
        self._queue: list[tuple[int, str]] = []  # the times as they were when sorted, latest first
        self._sorted_at = NEVER

    @property
    def earliest(self) -> int:
        """Nothing is overdue until after this."""
        oldest = self._queue[-1][0] if self._queue else self._sorted_at
        return min(oldest, self._sorted_at) + self.after

    def put_back(self, entity: str, time: int) -> None:
        """For a time that may be before the last `now`."""
        if self.times.get(entity) != time:
            self.times[entity] = time
            if time < self._sorted_at:
                insort(self._queue, (time, entity), key=lambda queued: -queued[0])

    def take_overdue(self, now: int) -> list[str]:
        """Oldest first."""
        if self._sorted_at + self.after < now:
            self._queue = sorted(((time, entity) for entity, time in self.times.items() if time < now), reverse=True)
            self._sorted_at = now
        overdue = []
        while self._queue:
            time, entity = self._queue[-1]
            still_holds = self.times.get(entity) == time
            if still_holds and time + self.after >= now:
                break
            self._queue.pop()
            if still_holds:
                del self.times[entity]
                overdue.append(entity)
        return overdue

    def start_from(self, since: int, now: int) -> None:
        """No time is before `since`. One that is too far ahead of `now` to be true counts as that too."""
        latest = now + self.after
        self.times = {entity: time if since < time <= latest else since for entity, time in self.times.items()}
        self._queue = []
        self._sorted_at = since
