"""`streamdbn replay`"""

import contextlib
import dataclasses
import io
import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from streamdbn import limits
from streamdbn.cli.plot import check_plot, plotting
from streamdbn.cli.streams import progress, reading, writing
from streamdbn.collector import collect_rarely
from streamdbn.config import Config, load_config
from streamdbn.errors import ConfigError, EvidenceError, StreamDBNError
from streamdbn.formats import Format
from streamdbn.operator.core import Core
from streamdbn.operator.tracker import Tracker
from streamdbn.records.encoding import Block
from streamdbn.records.files.formats import DECOMPRESSORS, format_of
from streamdbn.records.files.reading import read_evidence
from streamdbn.records.files.sorting import in_time_order
from streamdbn.records.messages import Messages
from streamdbn.records.processor import Output, Processor
from streamdbn.records.rejections import Rejection
from streamdbn.records.unpacked import Unpacked

log = logging.getLogger("streamdbn")

_PROGRESS_STEPS = 1000
_LATE_SHARE = 0.1

Batches = Iterable[tuple[Messages | Unpacked, float]]


class Options(NamedTuple):
    output: Path | None = None
    rejected: Path | None = None
    alerts: Path | None = None
    sort: bool = False
    source: Format | None = None
    target: Format | None = None
    plot: Path | None = None
    plotted: Sequence[str] = ()


class _Rejections:
    """Writes rejected records, if there is a file for them, and keeps the first of each reason."""

    def __init__(self, file: BinaryIO | None) -> None:
        self._file = file
        self.examples: dict[str, Rejection] = {}

    def add(self, rejections: list[Rejection]) -> None:
        for rejection in rejections:
            self.examples.setdefault(rejection.reason, rejection)
            if self._file:
                self._file.write(rejection.encode({"line": rejection.position}, 8 * limits.RECORD_BYTES) + b"\n")


def replay_file(config_path: Path, name: str, options: Options) -> None:
    check_plot(options.plot, options.plotted)
    config = _overridden(load_config(config_path), options)
    if options.alerts and not config.alerts:
        raise ConfigError(
            f"{config_path} has no `alerts`, so {options.alerts} would be empty. Add some, or drop --alerts."
        )
    processor, inputs = Processor(Core(config)), [Path(name), *config.files]
    tracker = Tracker(processor.core)
    with reading(name) as file, plotting(processor, tracker, options.plot, options.plotted, inputs):
        _replay(processor, tracker, file, name, options, inputs)


def _replay(
    processor: Processor, tracker: Tracker, file: io.BufferedReader, name: str, options: Options, inputs: list[Path]
) -> None:
    config = processor.core.config
    with contextlib.ExitStack() as stack:

        def opened(path: Path | None) -> BinaryIO | None:
            inputs.extend(filter(None, [path]))
            return stack.enter_context(writing(path, inputs[:-1])) if path else None

        rejected, alerts = opened(options.rejected), opened(options.alerts)
        write = stack.enter_context(_writing_posteriors(config, options, inputs))
        total = _PROGRESS_STEPS if os.fstat(file.fileno()).st_size else None
        advance = stack.enter_context(progress("Replaying", total, to_stdout=options.output is None))
        rejections = _Rejections(rejected)
        batches: Batches = read_evidence(file, name, config, processor.counts)
        if config.file.sort:
            batches = in_time_order(
                batches, processor, rejections.add, lambda done: advance(int(done * _PROGRESS_STEPS))
            )
        collect_rarely()
        for result, done in run_batches(processor, tracker, batches):
            write(result.blocks)
            rejections.add(result.rejected)
            if alerts and result.events:
                alerts.write(result.alert_lines)
                alerts.flush()
            advance(int(done * _PROGRESS_STEPS))
    _report(processor, rejections, name, options)


def _report(processor: Processor, rejections: _Rejections, name: str, options: Options) -> None:
    summarise(processor, rejections.examples, "line")
    if processor.core.config.alerts:
        hint = "" if options.alerts else " Write them with --alerts."
        log.info("Alert events: %s.%s", f"{processor.counts['alerts']:,}", hint)
    _warn_of_order(processor)
    if not processor.counts["accepted"]:
        raise EvidenceError(f"Nothing was accepted from {'standard input' if name == '-' else name}. {_why(processor)}")


def run_batches(processor: Processor, tracker: Tracker, batches: Batches) -> Iterator[tuple[Output, float]]:
    for batch, done in batches:
        yield processor.process(tracker, batch, time.time_ns() // 1000), done
    yield processor.obey(tracker, tracker.timers.flush()), 1.0


def _overridden(config: Config, options: Options) -> Config:
    changes = {"sort": options.sort or config.file.sort, "format": options.source or config.file.format}
    return dataclasses.replace(config, file=config.file.model_copy(update=changes))


@contextlib.contextmanager
def _writing_posteriors(
    config: Config, options: Options, inputs: list[Path]
) -> Iterator[Callable[[list[Block]], None]]:
    form = options.target or format_of(options.output or Path())
    if options.output and options.output.suffix.lower() in DECOMPRESSORS:
        raise StreamDBNError(f"{options.output} would not be compressed. Pipe standard output to a compressor.")
    with writing(options.output, inputs) as file, contextlib.ExitStack() as stack:
        tabulate = None
        if form != Format.jsonl:
            from streamdbn.records.files.results import writing_csv, writing_parquet

            tabulate = stack.enter_context((writing_csv if form == Format.csv else writing_parquet)(file, config))

        def write(blocks: list[Block]) -> None:
            if tabulate is None:
                file.writelines(block.text for block in blocks)
            elif blocks:
                tabulate(b"".join(block.text for block in blocks))
            file.flush()

        yield write


def _warn_of_order(processor: Processor) -> None:
    late, records = processor.reasons["late"], processor.counts["records"]
    if late > _LATE_SHARE * records and not processor.core.config.file.sort:
        log.warning(
            "%.0f%% of the records were rejected as late, so the posteriors leave them out. The file is not in order "
            "of time: it may be sorted newest first, or by sensor. Run again with --sort.",
            100 * late / records,
        )


def _why(processor: Processor) -> str:
    if processor.reasons.keys() == {"malformed"}:
        return "Every record was malformed. Mend the cause above, or give the file's format with --from."
    return "Every record was rejected. Mend the cause above." if processor.reasons else "It holds no records."


def summarise(processor: Processor, examples: dict[str, Rejection], unit: str) -> None:
    counts = processor.counts
    log.info(
        "%s records: %s accepted, %s rejected. %s posteriors.",
        *(
            f"{n:,}"
            for n in (
                counts["records"],
                counts["accepted"],
                counts["records"] - counts["accepted"],
                counts["posteriors"],
            )
        ),
    )
    for reason, count in processor.reasons.most_common():
        log.info(
            "  %s %s, first at %s %d: %s",
            f"{count:,}",
            reason,
            unit,
            examples[reason].position,
            examples[reason].message,
        )
    notes = {
        "invalid_readings": "readings were sentinels or outside `valid`, and count as missing",
        "overwritten": "readings were overwritten within their slice",
        "unknown_fields": "unknown fields were ignored",
        "repeated_resets": "resets were repeats, and changed nothing",
    }
    for name, note in notes.items():
        if counts[name]:
            log.info("  %s %s.", f"{counts[name]:,}", note)
    processor.warn_of_overwriting()
