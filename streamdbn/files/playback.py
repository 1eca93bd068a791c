"""Takes a history through an Operator and says what was left out: what `replay`, `fit` and `evaluate` share."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator

from streamdbn.errors import EvidenceError, shown
from streamdbn.files.events import Event, Span
from streamdbn.files.joining import Join
from streamdbn.files.parts import History
from streamdbn.files.reading import Batch, Reader
from streamdbn.files.sorting import in_batches, sorting
from streamdbn.files.survey import Survey, survey
from streamdbn.ingest.rejections import Rejection
from streamdbn.ingest.routing import Router
from streamdbn.ingest.unpacked import Unpacked
from streamdbn.operator.stream import Operator
from streamdbn.publish.output import Output

log = logging.getLogger("streamdbn")

Progress = Callable[[float], None]  # takes the share of the work that is done

_SURVEY_SHARE = 0.1  # of the work
_NOTES = {
    "unreadable_readings": "Cells that could not be read, and count as missing",
    "bad_quality": "Readings of bad quality, which count as missing",
    "invalid_readings": "Readings that were sentinels or outside `valid`, and count as missing",
    "overwritten": "Readings overwritten within their slice",
    "unknown_fields": "Unknown fields ignored",
    "repeated_resets": "Resets that were repeats, and changed nothing",
}


def share_of(progress: Progress, start: float, end: float) -> Progress:
    """For a part of the work."""
    return lambda done: progress(start + (end - start) * done)


class Playback:
    """Owns the order in which a history's records are applied, and the account of those that were not.

    The order is decided before the first record is applied, so nothing that has been published is ever taken back.
    """

    def __init__(self, operator: Operator, history: History, keep: Callable[[Rejection], object] | None = None) -> None:
        """`keep` is given each rejection."""
        self._operator = operator
        self._processor = operator.processor
        self._history = history
        self._keep = keep
        self._examples: dict[str, Rejection] = {}
        self._sorted = False
        self._join: Join | None = None

    @property
    def events(self) -> list[Event] | None:
        """Those that have been applied, if the history has a table of them."""
        return self._join.applied if self._join else None

    def run(self, progress: Progress, flush: bool = False) -> Iterator[Output]:
        """`flush` ends with the slices that the tracker's timers still hold back."""
        for records in self.batches(progress):
            yield self._noted(self._operator.apply(records))
        if flush:
            yield self._noted(self._operator.flush())

    def batches(self, progress: Progress) -> Iterator[Unpacked]:
        """The records, in the order in which they are to be applied."""
        found = Survey(self._operator.config, disorder=None)
        if not self._history.live:
            found = survey(self._history, found.config, share_of(progress, 0, _SURVEY_SHARE))
            progress = share_of(progress, _SURVEY_SHARE, 1)
        if any(self._history.tables):
            self._join = Join(self._history, found.config, self._processor.compiled.timing.max_gap)
        asked = found.config.file.sort
        self._sorted = bool(self._join) or (bool(found.disorder) if asked is None else asked)
        batches = Reader(self._history, found.config, self._processor.counts).batches()
        for records, done in self._in_time_order(batches, found, progress) if self._sorted else batches:
            yield records
            progress(done)

    def _in_time_order(self, batches: Iterator[Batch], found: Survey, progress: Progress) -> Iterator[Batch]:
        """Reading the history is the first half of the work. What is rejected then is counted as the processor's."""
        unasked = not found.config.file.sort
        if unasked and not self._join:
            log.info("%s, so they are sorted first.", found.disorder)
        router = Router(found.config)
        with sorting() as sorter:
            for records, done in batches:
                routed = router.route(records, time.time_ns() // 1000)
                sorter.add(records.originals, routed)
                self._note(routed.rejected)
                progress(done / 2)
            if unasked and found.late and found.config.time.slice is None and (repeated := sorter.repeated_step()):
                raise EvidenceError(
                    f"In {self._history.name}, the entity {shown(repeated[0])} goes back to earlier steps, and has "
                    f"different readings for step {repeated[1]}. If its counter starts again, mark that with `reset`, "
                    "or give each life its own entity. If the rows are only out of order, use --sort."
                )
            self._processor.reasons.update(router.reasons)
            self._processor.counts["records"] += router.reasons.total()
            self._processor.counts["unreadable_readings"] += router.counts["unreadable_readings"]
            in_order = sorter.records(found.newest_first)
            if self._join and sorter.count:
                in_order = self._join.joined(in_order, {entity: Span(*span) for entity, *span in sorter.spans()})
            taken = 0
            for records in in_batches(in_order):
                taken += len(records.origins)
                yield Batch(records, (1 + min(taken / sorter.count, 1)) / 2)

    def _noted(self, output: Output) -> Output:
        self._note(output.rejected)
        return output

    def _note(self, rejections: list[Rejection]) -> None:
        for rejection in rejections:
            self._examples.setdefault(rejection.reason, rejection)
            if self._keep:
                self._keep(rejection)

    def reasons(self) -> Iterator[str]:
        """A line for each reason for which records were rejected."""
        for reason, count in self._processor.reasons.most_common():
            first = self._examples[reason]
            source = self._history.source(first.position)
            file = f" of {source['file']}" if "file" in source else ""
            yield f"{count:,} {reason}, first at line {source['line']}{file}: {first.message}"

    def notes(self, names: Iterable[str] = _NOTES) -> Iterator[str]:
        """A line for each kind of reading or field that was not used."""
        for name in names:
            if count := self._processor.counts[name]:
                yield f"{_NOTES[name]}: {count:,}."

    def conclude(self) -> None:
        """Warns where much was not used, and raises if nothing was."""
        counts = self._processor.counts
        reasons = self._processor.reasons
        self._processor.warn_of_overwriting()
        if reasons["late"] and not self._sorted:
            log.warning(
                "The results leave out the records that came late: %s of %s. To use them, run again with --sort, "
                "unless a step counter starts again.",
                f"{reasons['late']:,}",
                f"{counts['records']:,}",
            )
        if counts["accepted"]:
            return
        why = "Every record was rejected. Mend the cause above." if reasons else "It holds no records."
        if not reasons and counts["unknown_fields"]:
            why = "No row is of a sensor that the model has. Name them in `input.variables`."
        if reasons.keys() == {"malformed"}:
            why = "Every record was malformed. Mend the cause above, or give the file's format with --from."
        raise EvidenceError(f"Nothing was accepted from {self._history.name}. {why}")
