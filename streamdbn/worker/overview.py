"""This worker's part of the fleet, for the page: keeps the history in step with the shards."""

import asyncio
import time

from streamdbn.errors import StateError
from streamdbn.operator.tracker import Tracker
from streamdbn.records.fleet.history import History
from streamdbn.records.fleet.portrait import Portrait, portray
from streamdbn.records.fleet.ranking import Choice, Ranking, choose, describe
from streamdbn.records.processor import Processor
from streamdbn.worker.partitions import Partitions

MOST_SLICES = 240
_TURN_SECONDS = 0.02
_MOST_AT_ONCE = 8192
_SURVEY_PATIENCE_SECONDS = 0.2


def new_history(processor: Processor) -> History:
    """It may compile, so call it in a thread."""
    history = History(processor.core)
    history.warm_up()
    return history


class Overview:
    def __init__(self, processor: Processor, partitions: Partitions, history: History | None) -> None:
        """Without a `history`, nothing is recorded until the first request."""
        self._processor, self._partitions, self._history = processor, partitions, history
        self._starting = asyncio.Lock()
        self._surveyed: set[Tracker] = set()
        self._survey: asyncio.Task[None] | None = None
        self.damage = ""  # why some entities could not be read
        if history:
            processor.observer = history.observe

    @property
    def _trackers(self) -> list[Tracker]:
        return [shard.tracker for shard in self._partitions.shards.values()]

    @property
    def complete(self) -> bool:
        """Whether the ranking has every entity of the partitions that are served."""
        return self._surveyed.issuperset(self._trackers)

    def drop_lost_shards(self) -> None:
        if self._history:
            self._history.keep_only(self._trackers)
            self._surveyed.intersection_update(self._trackers)

    async def history(self) -> History:
        async with self._starting:
            if self._history is None:
                self._history = await asyncio.to_thread(new_history, self._processor)
                self._processor.observer = self._history.observe
        self.drop_lost_shards()
        return self._history

    async def rank(self, choice: Choice) -> Ranking:
        history = await self.history()
        if not self.complete and (self._survey is None or self._survey.done()):
            self._survey = asyncio.create_task(self._survey_all(history))
            await asyncio.wait([self._survey], timeout=_SURVEY_PATIENCE_SECONDS)
        return describe(history, choice, *await asyncio.to_thread(choose, history, choice))

    async def portray(self, entity: str) -> Portrait | None:
        history, announcer = await self.history(), self._processor.announcer
        return next(filter(None, (portray(history, announcer, t, entity, MOST_SLICES) for t in self._trackers)), None)

    async def _survey_all(self, history: History) -> None:
        """Finds the stored entities that have sent nothing since the history began."""
        while tracker := next((each for each in self._trackers if each not in self._surveyed), None):
            entities, start, size = list(tracker.stored), 0, 16
            while start < len(entities) and tracker in self._trackers:
                began = time.monotonic()
                self._survey_part(history, tracker, history.unknown(tracker, entities[start : start + size]))
                start, elapsed = start + size, time.monotonic() - began
                size = max(1, min(4 * size, _MOST_AT_ONCE, int(size * _TURN_SECONDS / (elapsed + 1e-6))))
                await asyncio.sleep(elapsed / 2)
            self._surveyed.add(tracker)

    def _survey_part(self, history: History, tracker: Tracker, entities: list[str]) -> None:
        try:
            history.survey(tracker, entities)
        except StateError as error:
            self.damage = str(error)
