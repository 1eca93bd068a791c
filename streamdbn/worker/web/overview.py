"""This worker's part of the fleet, for the page."""

import asyncio
import time

import msgspec

from streamdbn.errors import StateError
from streamdbn.fleet.entity_view import EntityView
from streamdbn.fleet.journal_viewer import JournalViewer
from streamdbn.fleet.ranking import Choice, Ranking, choose, describe
from streamdbn.fleet.roster import Roster
from streamdbn.operator.processor import Processor
from streamdbn.tracking.tracker import Tracker
from streamdbn.worker.pacing import Pacer
from streamdbn.worker.partitions import Partitions
from streamdbn.worker.web.recent_views import RecentViews

_NAMES_AT_ONCE = 16_384
_MOST_RANKED_AT_ONCE = 200_000
_SURVEY_PATIENCE_SECONDS = 0.2


class Share(msgspec.Struct):
    """One worker's ranking, and how far it can be trusted."""

    ranking: Ranking
    partitions: list[int]
    problem: str  # the rest of a sentence about the worker, or empty


def new_roster(processor: Processor) -> Roster:
    """It may compile, so call it in a thread."""
    roster = Roster(processor.compiled)
    roster.warm_up()
    return roster


class Overview:
    """Keeps the roster in step with the worker's shards, and reads their entities' journals."""

    def __init__(self, processor: Processor, partitions: Partitions, roster: Roster | None) -> None:
        """Without a `roster`, records are not watched until the first request."""
        self._processor = processor
        self._partitions = partitions
        self._roster = roster
        self._starting = asyncio.Lock()
        self._viewer: asyncio.Task[JournalViewer] | None = None
        self._recent = RecentViews(time.monotonic)
        self._surveyed: dict[Tracker, str] = {}  # with the reason, if some entities could not be read
        self._survey: asyncio.Task[None] | None = None
        if roster:
            processor.observer = roster.observe

    @property
    def _trackers(self) -> list[Tracker]:
        return [shard.operator.tracker for shard in self._partitions.shards.values()]

    @property
    def _complete(self) -> bool:
        """Whether the roster has every entity of the partitions that are served."""
        return all(tracker in self._surveyed for tracker in self._trackers)

    def drop_lost_shards(self) -> None:
        if self._roster:
            self._roster.keep_only(self._trackers)
            for tracker in self._surveyed.keys() - self._trackers:
                del self._surveyed[tracker]

    async def roster(self) -> Roster:
        async with self._starting:
            if self._roster is None:
                self._roster = await asyncio.to_thread(new_roster, self._processor)
                self._processor.observer = self._roster.observe
                # The survey goes by the stored rows, and an entity that is new since the last commit has none yet.
                self._processor.compiled.active.evict()
        self.drop_lost_shards()
        return self._roster

    async def rank(self, choice: Choice) -> Share:
        roster = await self.roster()
        if not self._complete and (self._survey is None or self._survey.done()):
            self._survey = asyncio.create_task(self._survey_all(roster))
            await asyncio.wait([self._survey], timeout=_SURVEY_PATIENCE_SECONDS)
        problem = self._problem()
        partitions = [source.partition for source in self._partitions.shards]
        # A thread waits for the interpreter at every step, which takes longer than a small ranking does.
        if choice.search or roster.size > _MOST_RANKED_AT_ONCE:
            selection = await asyncio.to_thread(choose, roster, choice)
        else:
            selection = choose(roster, choice)
        return Share(describe(roster, choice, selection), partitions, problem or self._problem())

    def _problem(self) -> str:
        if not self._partitions.ready:
            return "is recovering or has lost Kafka, so its entities may be missing or out of date."
        if any(shard.left_to_rebuild for shard in self._partitions.shards.values()):
            return "is rebuilding its state, so its entities may be missing or out of date."
        if damage := max(self._surveyed.values(), default=""):
            return f"cannot read some of its entities. {damage}"
        return "" if self._complete else "is still reading its stored entities, so some are missing."

    async def view_entity(self, entity: str) -> EntityView | None:
        if self._viewer is None:
            self._viewer = asyncio.create_task(asyncio.to_thread(JournalViewer, self._processor))
        viewer = await asyncio.shield(self._viewer)
        views = (viewer.view(tracker, entity) for tracker in self._trackers)
        return self._recent.get(entity, lambda: next(filter(None, views), None))

    async def _survey_all(self, roster: Roster) -> None:
        """Finds the stored entities that have sent nothing since the roster began."""
        while tracker := next((each for each in self._trackers if each not in self._surveyed), None):
            self._surveyed[tracker] = await self._survey_one(roster, tracker)

    async def _survey_one(self, roster: Roster, tracker: Tracker) -> str:
        damage = ""
        stored = list(tracker.store.rows)
        pacer = Pacer(self._processor.compiled)
        for start in range(0, len(stored), _NAMES_AT_ONCE):
            async for entities in pacer.turns([roster.unknown(tracker, stored[start : start + _NAMES_AT_ONCE])]):
                if tracker not in self._trackers:
                    return ""
                try:
                    roster.survey(tracker, entities)
                except StateError as error:
                    damage = str(error)
            await asyncio.sleep(0)
        return damage
