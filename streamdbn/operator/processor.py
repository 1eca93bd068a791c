"""Messages in; posteriors, alerts and rejections out: the one path that `replay`, the worker and the library share."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress, groupby
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamdbn.arrays import Ints, Records
from streamdbn.ingest.decoding import Decoded
from streamdbn.ingest.intake import Intake
from streamdbn.ingest.messages import Messages
from streamdbn.ingest.rejections import Rejection
from streamdbn.ingest.unpacked import Unpacked
from streamdbn.operator.queries import Queries
from streamdbn.publish.alert_events import AlertEncoder, Event, order_of_moments
from streamdbn.publish.json_posteriors import Encoder
from streamdbn.publish.output import Output
from streamdbn.publish.posteriors import PosteriorSchema
from streamdbn.tracking.commands import NO_RECORD, Command
from streamdbn.tracking.compiled import CompiledModel
from streamdbn.tracking.journal.pages import read_all
from streamdbn.tracking.outcomes import Outcome
from streamdbn.tracking.state import NEVER, Batch, Kind
from streamdbn.tracking.stored.page_store import JournalNotReadyError
from streamdbn.tracking.together import apply_together
from streamdbn.tracking.tracker import Tracker
from streamdbn.tracking.window.explanations import Rejected

log = logging.getLogger("streamdbn")

# It sees every posterior, published or not. The outcome's `owners` count among the trackers.
Observer = Callable[[Sequence[Tracker], Outcome], None]

_NO_SOURCE = np.full(1, NO_RECORD)


class _Job(NamedTuple):
    """One call's records, and what has come of them so far."""

    trackers: Sequence[Tracker]
    unpacked: Unpacked
    owners: Ints  # for each record, its tracker's place
    now: int
    output: Output


class Processor:
    """Owns the codecs at both edges of a compiled model, and the counts. Operators of one process share it.

    Unless `mapped`, it reads standard flat records, whatever the config's `input` says. An empty one then says that a
    message of its key's entity was rejected while re-keying.
    """

    def __init__(self, compiled: CompiledModel, mapped: bool = True) -> None:
        self.compiled = compiled
        self.counts: Counter[str] = Counter()
        self.reasons: Counter[str] = Counter()
        self.schema = PosteriorSchema(compiled.config, compiled.template.sectioning.exact)
        self.encoder = Encoder(self.schema)
        self.alert_encoder = AlertEncoder(compiled)
        self.queries = Queries(compiled, self.schema, self.encoder)
        self.screen: Callable[[Sequence[str], Batch], Batch] | None = None  # may change what the tracker is given
        self.observer: Observer | None = None
        self._mapped = mapped
        self.intake = Intake(compiled.config, compiled.columns, self.counts, mapped)
        self._warned_of_overwriting = False

    def process(self, tracker: Tracker, messages: Messages | Unpacked, now: int) -> Output:
        """`now` is in microseconds since the epoch.

        A RegistryError or a JournalNotReadyError comes before any record is applied.
        """
        unpacked = self.intake.unpack(messages)
        parts: Iterable[tuple[int, Decoded]] = self.intake.decode(unpacked, now, self.compiled.most_records)
        if not tracker.store.pages.restored:
            parts = self._needing_no_journal(tracker, parts)
        output = self.obey(tracker, []) if tracker.pending else Output(self.encoder)
        owners = np.zeros(len(unpacked.origins), np.int64)
        return self._apply(_Job([tracker], unpacked, owners, now, output), parts)

    def process_together(self, trackers: Sequence[Tracker], sizes: list[int], messages: Messages, now: int) -> Output:
        """The first `sizes[0]` messages are for the first tracker, and so on. Each gets what `process` would give it.

        Every tracker must have its journal, and nothing pending.
        """
        unpacked = self.intake.unpack(messages)
        parts = self.intake.decode(unpacked, now, self.compiled.most_records)
        owners = np.arange(len(trackers)).repeat(sizes)[unpacked.origins]
        return self._apply(_Job(trackers, unpacked, owners, now, Output(self.encoder)), parts)

    def _apply(self, job: _Job, parts: Iterable[tuple[int, Decoded]]) -> Output:
        _, unpacked, owners, _, output = job
        rejected: list[tuple[int, Rejection]] = []
        for start, decoded in parts:
            rejected += self._apply_part(job, start, decoded)
        rejected.sort(key=lambda pair: pair[0])
        total = len(unpacked.origins)
        self.counts["accepted"] += total - sum(not rejection.withdrawn for _, rejection in rejected)
        if not self._mapped:
            reported = [(record, rejection) for record, rejection in rejected if rejection.original]
            total -= len(rejected) - len(reported)
            rejected = reported
        self.counts["records"] += total
        for owner, pairs in groupby(rejected, key=lambda pair: int(owners[pair[0]])):
            own = list(pairs)
            self.reasons.update(rejection.reason for _, rejection in own)
            condensed = unpacked.condense(own)
            output.rejected += condensed
            output.rejection_owners += [owner] * len(condensed)
        return output

    def _needing_no_journal(self, tracker: Tracker, parts: Iterable[tuple[int, Decoded]]) -> list[tuple[int, Decoded]]:
        counted = self.counts.copy()
        decoded = list(parts)
        if tracker.may_need_journal(_usable(each) for _, each in decoded):
            self.counts.subtract(self.counts - counted)
            raise JournalNotReadyError("These records need the journal, which has not been read yet.")
        return decoded

    def obey(self, tracker: Tracker, commands: list[Command]) -> Output:
        """What comes of commands from the tracker's timers, or of deleting entities."""
        output = Output(self.encoder)
        for outcome in self._publishing([tracker], tracker.obey(commands, self.counts), _NO_SOURCE, output):
            output.rejected += [_withdrawn(outcome.entities[each.record], each) for each in outcome.rejections]
        if output.rejected:
            output.rejection_owners = [0] * len(output.rejected)
            self.reasons.update(rejection.reason for rejection in output.rejected)
        return output

    def _publishing(
        self, trackers: Sequence[Tracker], outcomes: Iterator[Outcome], sources: Ints, output: Output
    ) -> Iterator[Outcome]:
        """Adds each outcome to the output. `sources` has the index of each record's message, and last NO_RECORD."""
        events: list[Event] = []
        found: list[Records] = []
        owners: list[int] = []
        for outcome in outcomes:
            self._publish_posteriors(outcome, sources, output)
            if len(outcome.alert_events):
                events += self.alert_encoder.events(outcome)
                found.append(outcome.alert_events)
                owners += outcome.owners[outcome.alert_events["record"]].tolist()
            if self.observer:
                self.observer(trackers, outcome)
            yield outcome
        if events and self.compiled.rules.watches_silence:
            order = order_of_moments(events, np.concatenate(found))
            events = [events[index] for index in order]
            owners = [owners[index] for index in order]
        output.events += events
        output.event_owners += owners
        self.counts["alerts"] += len(events)

    def _publish_posteriors(self, outcome: Outcome, sources: Ints, output: Output) -> None:
        posteriors = outcome.posteriors
        results = outcome.results
        shown = posteriors["shown"]
        if not shown.all():
            posteriors = posteriors.compress(shown)
            results = results.compress(shown, axis=0)
        if len(posteriors):
            output.parts.append(self.schema.columns(outcome.entities, posteriors, results))
        records = posteriors["record"]
        output.causes.append(sources[outcome.origins[records]])
        output.owners.append(outcome.owners[records])
        self.counts["posteriors"] += len(posteriors)

    def warm_up(self) -> None:
        """Loads or compiles the machine code now, so that the first real record or query does not wait for it."""
        tracker = Tracker(self.compiled)
        reset = Messages([b'{"entity": "trial", "time": 1000000000, "reset": true}'], np.ones(1, np.int64))
        Processor(self.compiled, mapped=False).process(tracker, reset, now=10**15)
        self.encoder.warm_up()
        tracker.reader.newest("trial")
        tracker.take_changes()
        read_all(tracker.store.pages, "trial", tracker.store.rows["trial"])
        self.compiled.active.evict()

    def warn_of_overwriting(self, fewest_readings: int = 0) -> None:
        """Once, when more than a tenth of all readings have been overwritten."""
        readings = self.counts["readings"]
        overwritten = self.counts["overwritten"]
        if not self._warned_of_overwriting and readings >= fewest_readings and overwritten > readings / 10:
            self._warned_of_overwriting = True
            log.warning(
                "%.0f%% of readings were overwritten by another of the same variable in the same slice, and so are not "
                "used. Set `time.repeats` to `mean` or `each` to use them all, or choose a shorter `time.slice`, or a "
                "`time.offset` that keeps readings away from slice boundaries.",
                100 * overwritten / readings,
            )

    def _apply_part(self, job: _Job, start: int, decoded: Decoded) -> list[tuple[int, Rejection]]:
        """Returns the rejections, each with its record's index."""
        trackers, unpacked, owners, now, output = job
        entities, batch, unusable, _ = decoded
        rejected = [(start + record, unpacked.rejection(start + record, *why)) for record, why in unusable.items()]
        indices = np.arange(start, start + len(entities))
        if unusable:
            tracked = self._mark_unusable(entities, batch, {record: why[0] for record, why in unusable.items()})
            entities = list(compress(entities, tracked.tolist()))
            indices = indices[tracked]
            batch = batch.select(tracked)
        if self.screen:
            batch = self.screen(entities, batch)
        sources = np.concatenate([unpacked.origins[indices], _NO_SOURCE])
        outcomes = apply_together(trackers, owners[indices], entities, batch, self.counts, now)
        for outcome in self._publishing(trackers, outcomes, sources, output):
            for each in outcome.rejections:
                origin = outcome.origins[each.record]
                # What a command withdraws goes with its tracker's first record.
                first = max(start, owners.searchsorted(outcome.owners[each.record]))
                record = first if origin == NO_RECORD else indices[origin]
                rejected.append((record, _rejection(unpacked, record, outcome.entities[each.record], each)))
        return rejected

    def _mark_unusable(self, entities: list[str], batch: Batch, reasons: dict[int, str]) -> NDArray[np.bool_]:
        """Says which records the tracker sees. An alert of silence must know of entities that send only bad ones."""
        tracked = np.ones(len(entities), bool)
        for record, reason in reasons.items():
            tracked[record] = self.compiled.rules.watches_silence and bool(entities[record])
            batch.kinds[record] = Kind.UNUSABLE
            if reason == "bad_time":
                batch.times[record] = NEVER
        return tracked


def _usable(decoded: Decoded) -> tuple[list[str], Batch]:
    entities, batch, unusable, _ = decoded
    usable = np.ones(len(entities), bool)
    usable[list(unusable)] = False
    return list(compress(entities, usable.tolist())), batch.select(usable)


def _rejection(unpacked: Unpacked, index: int, entity: str, rejected: Rejected) -> Rejection:
    return (
        _withdrawn(entity, rejected)
        if rejected.withdrawal
        else unpacked.rejection(index, rejected.reason, rejected.message)
    )


def _withdrawn(entity: str, rejected: Rejected) -> Rejection:
    assert rejected.withdrawal
    source, fields = rejected.withdrawal
    return Rejection(
        rejected.reason, rejected.message, source, entity.encode(), msgspec.json.encode(fields), withdrawn=True
    )
