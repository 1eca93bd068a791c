"""`streamdbn replay`"""

import contextlib
import io
import logging
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from streamdbn import limits
from streamdbn.cli.plot import check_plot, plotting
from streamdbn.cli.streams import progress, reading, writing
from streamdbn.collector import collect_rarely
from streamdbn.config import Config, load_config
from streamdbn.errors import ConfigError, StreamDBNError, counted
from streamdbn.formats import Format
from streamdbn.operator.core import Core
from streamdbn.operator.tracker import Tracker
from streamdbn.records.encoding import Block
from streamdbn.records.files.formats import DECOMPRESSORS, format_of
from streamdbn.records.files.playback import Playback
from streamdbn.records.processor import Processor
from streamdbn.records.rejections import Rejection

log = logging.getLogger("streamdbn")

_NOTES = {
    "invalid_readings": "Readings that were sentinels or outside `valid`, and count as missing",
    "overwritten": "Readings overwritten within their slice",
    "unknown_fields": "Unknown fields ignored",
    "repeated_resets": "Resets that were repeats, and changed nothing",
}


class Options(NamedTuple):
    output: Path | None = None
    rejected: Path | None = None
    alerts: Path | None = None
    sort: bool = False
    source: Format | None = None
    target: Format | None = None
    plot: Path | None = None
    plotted: Sequence[str] = ()


def replay_file(config_path: Path, name: str, options: Options) -> None:
    check_plot(options.plot, options.plotted)
    config = load_config(config_path).reading(options.source, options.sort)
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
    live = not file.seekable()

    def opened(path: Path | None, stack: contextlib.ExitStack) -> BinaryIO | None:
        inputs.extend(filter(None, [path]))
        return stack.enter_context(writing(path, inputs[:-1], live)) if path else None

    with _writing_posteriors(processor.core.config, options, [*inputs], live) as write:
        inputs.extend(filter(None, [options.output]))
        # These are kept even if nothing is accepted, since the rejections then say why.
        with contextlib.ExitStack() as stack:
            rejected, alerts = opened(options.rejected, stack), opened(options.alerts, stack)
            advance = stack.enter_context(progress("Replaying", None if live else 1, to_stdout=not options.output))
            playback = Playback(processor, name, partial(_write_rejection, rejected) if rejected else None)
            collect_rarely()
            for result in playback.run(tracker, file, advance, flush=True):
                write(result.blocks)
                if alerts and result.events:
                    alerts.write(result.alert_lines)
                    alerts.flush()
        _summarise(processor, playback, options)


def _write_rejection(file: BinaryIO, rejection: Rejection) -> None:
    file.write(rejection.encode({"line": rejection.position}, 8 * limits.RECORD_BYTES) + b"\n")


@contextlib.contextmanager
def _writing_posteriors(
    config: Config, options: Options, inputs: list[Path], live: bool
) -> Iterator[Callable[[list[Block]], None]]:
    form = options.target or format_of(options.output or Path())
    if options.output and options.output.suffix.lower() in DECOMPRESSORS:
        raise StreamDBNError(f"{options.output} would not be compressed. Pipe standard output to a compressor.")
    with writing(options.output, inputs, live) as file, contextlib.ExitStack() as stack:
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


def _summarise(processor: Processor, playback: Playback, options: Options) -> None:
    counts = processor.counts
    accepted, rejected = counts["accepted"], counts["records"] - counts["accepted"]
    records, posteriors = counted(counts["records"], "record"), counted(counts["posteriors"], "posterior")
    log.info("%s: %s accepted, %s rejected. %s.", records, f"{accepted:,}", f"{rejected:,}", posteriors)
    for line in [*playback.reasons(), *(f"{note}: {counts[name]:,}." for name, note in _NOTES.items() if counts[name])]:
        log.info("  %s", line)
    if processor.core.config.alerts:
        log.info("Alert events: %s.%s", f"{counts['alerts']:,}", "" if options.alerts else " Write them with --alerts.")
    playback.conclude()
