"""Takes a file through an Operator and says what was left out: what `replay`, `fit` and `evaluate` share."""

import io
import logging
from collections.abc import Callable, Iterator

from streamdbn.errors import EvidenceError
from streamdbn.files.reading import read_evidence
from streamdbn.files.sorting import in_time_order
from streamdbn.ingest.rejections import Rejection
from streamdbn.operator.processor import Output
from streamdbn.operator.stream import Operator

log = logging.getLogger("streamdbn")

Progress = Callable[[float], None]  # takes the share of the work that is done

_LATE_SHARE = 0.1


class Playback:
    def __init__(self, operator: Operator, name: str, keep: Callable[[Rejection], object] | None = None) -> None:
        """`keep` is given each rejection."""
        self._operator = operator
        self._processor = operator.processor
        self._name = name
        self._keep = keep
        self._examples: dict[str, Rejection] = {}

    def run(self, file: io.BufferedReader, progress: Progress, flush: bool = False) -> Iterator[Output]:
        """`flush` ends with the slices that the tracker's timers still hold back."""
        processor, config = self._processor, self._processor.compiled.config
        batches = read_evidence(file, self._name, config, processor.counts)
        for batch, done in in_time_order(batches, processor, self._note, progress) if config.file.sort else batches:
            yield self._noted(self._operator.apply(batch))
            progress(done)
        if flush:
            yield self._noted(self._operator.flush())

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
            yield f"{count:,} {reason}, first at line {first.position}: {first.message}"

    def conclude(self) -> None:
        """Warns where much was not used, and raises if nothing was."""
        processor, reasons = self._processor, self._processor.reasons
        processor.warn_of_overwriting()
        if reasons["late"] > _LATE_SHARE * processor.counts["records"] and not processor.compiled.config.file.sort:
            log.warning(
                "%.0f%% of the records were rejected as late, so the results leave them out. The file is not in order "
                "of time: it may be sorted newest first, or by sensor. Run again with --sort, or set `file.sort`.",
                100 * reasons["late"] / processor.counts["records"],
            )
        if processor.counts["accepted"]:
            return
        why = "Every record was rejected. Mend the cause above." if reasons else "It holds no records."
        if reasons.keys() == {"malformed"}:
            why = "Every record was malformed. Mend the cause above, or give the file's format with --from."
        raise EvidenceError(f"Nothing was accepted from {'standard input' if self._name == '-' else self._name}. {why}")
