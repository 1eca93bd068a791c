"""This worker's part of the fleet, for the page: keeps the history in step with the shards."""

import asyncio

from streamdbn.errors import StateError
from streamdbn.fleet.entity_view import EntityView, view_entity
from streamdbn.fleet.history import History
from streamdbn.fleet.ranking import Choice, Ranking, choose, describe
from streamdbn.operator.processor import Processor
from streamdbn.tracking.tracker import Tracker
from streamdbn.worker.pacing import Pacer
from streamdbn.worker.partitions import Partitions

MOST_SLICES = 240
_NAMES_AT_ONCE, _MOST_RANKED_AT_ONCE = 16_384, 200_000
_SURVEY_PATIENCE_SECONDS = 0.2


def new_history(processor: Processor) -> History:
    """It may compile, so call it in a thread."""
    history = History(processor.compiled)
    history.warm_up()
    return history


class Overview:
    def __init__(self, processor: Processor, partitions: Partitions, history: History | None) -> None:
        """Without a `history`, nothing is recorded until the first request."""
        self._processor = processor
        self._partitions = partitions
        self._history = history
        self._starting = asyncio.Lock()
        self._surveyed: dict[Tracker, str] = {}  # with the reason, if some entities could not be read
        self._survey: asyncio.Task[None] | None = None
        if history:
            processor.observer = history.observe

    @property
    def _trackers(self) -> list[Tracker]:
        return [shard.operator.tracker for shard in self._partitions.shards.values()]

    @property
    def complete(self) -> bool:
        """Whether the ranking has every entity of the partitions that are served."""
        return all(tracker in self._surveyed for tracker in self._trackers)

    @property
    def damage(self) -> str:
        return max(self._surveyed.values(), default="")

    def drop_lost_shards(self) -> None:
        if self._history:
            self._history.keep_only(self._trackers)
            for tracker in self._surveyed.keys() - self._trackers:
                del self._surveyed[tracker]

    async def history(self) -> History:
        async with self._starting:
            if self._history is None:
                self._history = await asyncio.to_thread(new_history, self._processor)
                self._processor.observer = self._history.observe
                # The survey goes by the stored rows, and an entity that is new since the last commit has none yet.
                self._processor.compiled.active.evict()
        self.drop_lost_shards()
        return self._history

    async def rank(self, choice: Choice) -> Ranking:
        history = await self.history()
        if not self.complete and (self._survey is None or self._survey.done()):
            self._survey = asyncio.create_task(self._survey_all(history))
            await asyncio.wait([self._survey], timeout=_SURVEY_PATIENCE_SECONDS)
        # A thread waits for the interpreter at every step, which takes longer than a small ranking does.
        slow = choice.search or history.size > _MOST_RANKED_AT_ONCE
        chosen = await asyncio.to_thread(choose, history, choice) if slow else choose(history, choice)
        return describe(history, choice, *chosen)

    async def view_entity(self, entity: str) -> EntityView | None:
        history = await self.history()
        alert_encoder = self._processor.alert_encoder
        return next(
            filter(None, (view_entity(history, alert_encoder, t, entity, MOST_SLICES) for t in self._trackers)), None
        )

    async def _survey_all(self, history: History) -> None:
        """Finds the stored entities that have sent nothing since the history began."""
        while tracker := next((each for each in self._trackers if each not in self._surveyed), None):
            self._surveyed[tracker] = await self._survey_one(history, tracker)

    async def _survey_one(self, history: History, tracker: Tracker) -> str:
        damage = ""
        stored = list(tracker.store.rows)
        pacer = Pacer(self._processor.compiled)
        for start in range(0, len(stored), _NAMES_AT_ONCE):
            async for entities in pacer.turns([history.unknown(tracker, stored[start : start + _NAMES_AT_ONCE])]):
                if tracker not in self._trackers:
                    return ""
                try:
                    history.survey(tracker, entities)
                except StateError as error:
                    damage = str(error)
            await asyncio.sleep(0)
        return damage
