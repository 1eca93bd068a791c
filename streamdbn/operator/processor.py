"""Messages in; posteriors, alerts and rejections out: the one path that `replay`, the worker and the library share."""

import logging
from collections import Counter
from collections.abc import Callable
from itertools import compress

import msgspec
import numpy as np

from streamdbn.arrays import Ints
from streamdbn.ingest.decoding import Decoded
from streamdbn.ingest.intake import Intake
from streamdbn.ingest.messages import Messages
from streamdbn.ingest.rejections import Rejection
from streamdbn.ingest.unpacked import Unpacked
from streamdbn.operator.queries import Queries
from streamdbn.publish.alert_events import AlertEncoder
from streamdbn.publish.json_posteriors import Encoder
from streamdbn.publish.output import Output
from streamdbn.publish.posteriors import PosteriorSchema
from streamdbn.tracking.compiled import CompiledModel
from streamdbn.tracking.signals.timers import Command
from streamdbn.tracking.tracker import Outcome, Tracker
from streamdbn.tracking.window.explanations import Refusal

__all__ = ["Output", "Processor"]

log = logging.getLogger("streamdbn")


class Processor:
    def __init__(self, compiled: CompiledModel, mapped: bool = True) -> None:
        """Unless `mapped`, it reads standard flat records, whatever the config's `input` says."""
        self.compiled = compiled
        self.counts: Counter[str] = Counter()
        self.reasons: Counter[str] = Counter()
        self._intake = Intake(compiled.config, compiled.columns, self.counts, mapped)
        self.schema = PosteriorSchema(compiled.config, compiled.template.sectioning.exact)
        self.encoder = Encoder(self.schema)
        self.alert_encoder = AlertEncoder(compiled)
        self.queries = Queries(compiled, self.encoder)
        self.observer: Callable[[Tracker, Outcome], None] | None = None  # sees every post, published or not
        self._warned_of_overwriting = False

    def process(self, tracker: Tracker, messages: Messages | Unpacked, now: int) -> Output:
        """`now` is in microseconds since the epoch. A RegistryError comes before any record is applied."""
        unpacked = self._intake.unpack(messages)
        output = Output(self.encoder)
        total = len(unpacked.origins)
        rejected: list[tuple[int, Rejection]] = []
        for start, decoded in self._intake.decode(unpacked, now, self.compiled.most_records):
            rejected += self._apply_part(tracker, unpacked, start, decoded, output, now)
        rejected.sort(key=lambda pair: pair[0])
        output.rejected = unpacked.condense(rejected)
        self.reasons.update(rejection.reason for _, rejection in rejected)
        refused = sum(not rejection.withdrawn for _, rejection in rejected)
        self.counts.update(records=total, accepted=total - refused)
        return output

    def obey(self, tracker: Tracker, commands: list[Command]) -> Output:
        """What comes of commands from the tracker's timers, or of deleting entities."""
        output = Output(self.encoder)
        for outcome in tracker.obey(commands, self.counts):
            self._publish(tracker, outcome, np.full(1, -1), output)
            output.rejected += [_withdrawn(outcome.entities[each.record], each) for each in outcome.refusals]
        self.reasons.update(rejection.reason for rejection in output.rejected)
        return output

    def _publish(self, tracker: Tracker, outcome: Outcome, sources: Ints, output: Output) -> None:
        posts, results, events = outcome.posts, outcome.results, self.alert_encoder.events(outcome)
        if not posts["shown"].all():
            posts, results = (each.compress(posts["shown"], axis=0) for each in (posts, results))
        if len(posts):
            output.parts.append(self.schema.columns(outcome.entities, posts, results))
        output.causes.append(sources[outcome.origins[posts["record"]]])
        output.events += events
        self.counts.update(posteriors=len(posts), alerts=len(events))
        if self.observer:
            self.observer(tracker, outcome)

    def warm_up(self) -> None:
        """Loads or compiles the machine code now, so that the first real record does not wait for it."""
        tracker, reset = Tracker(self.compiled), b'{"entity": "trial", "time": 1000000000, "reset": true}'
        Processor(self.compiled, mapped=False).process(tracker, Messages([reset], np.ones(1, np.int64)), now=10**15)
        self.encoder.warm_up()
        tracker.take_changes()
        self.compiled.evict()

    def warn_of_overwriting(self, fewest_readings: int = 0) -> None:
        """Once, when more than a tenth of all readings have been overwritten."""
        readings, overwritten = self.counts["readings"], self.counts["overwritten"]
        if not self._warned_of_overwriting and readings >= fewest_readings and overwritten > readings / 10:
            self._warned_of_overwriting = True
            log.warning(
                "%.0f%% of readings were overwritten by another of the same variable in the same slice, and so are not "
                "used. Set `time.repeats` to `mean` or `each` to use them all, or choose a shorter `time.slice`, or a "
                "`time.offset` that keeps readings away from slice boundaries.",
                100 * overwritten / readings,
            )

    def _apply_part(
        self, tracker: Tracker, unpacked: Unpacked, start: int, decoded: Decoded, output: Output, now: int
    ) -> list[tuple[int, Rejection]]:
        """Returns the rejections, each with its record's index."""
        entities, batch, faults, _ = decoded
        rejected = [(start + record, unpacked.rejection(start + record, *fault)) for record, fault in faults.items()]
        indices = np.arange(start, start + len(entities))
        if faults:
            usable = np.ones(len(indices), bool)
            usable[list(faults)] = False
            entities, indices = list(compress(entities, usable.tolist())), indices[usable]
            batch = batch.select(usable)
        sources = np.append(unpacked.origins[indices], -1)
        for outcome in tracker.apply(entities, batch, self.counts, now):
            self._publish(tracker, outcome, sources, output)
            for refusal in outcome.refusals:
                origin = outcome.origins[refusal.record]
                record = indices[origin] if origin >= 0 else start
                rejected.append((record, _rejection(unpacked, record, outcome.entities[refusal.record], refusal)))
        return rejected


def _rejection(unpacked: Unpacked, index: int, entity: str, refusal: Refusal) -> Rejection:
    return (
        _withdrawn(entity, refusal)
        if refusal.withdrawal
        else unpacked.rejection(index, refusal.reason, refusal.message)
    )


def _withdrawn(entity: str, refusal: Refusal) -> Rejection:
    assert refusal.withdrawal
    source, fields = refusal.withdrawal
    return Rejection(
        refusal.reason, refusal.message, source, entity.encode(), msgspec.json.encode(fields), withdrawn=True
    )
