"""`streamdbn replay`"""

import contextlib
import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from streamdbn import limits
from streamdbn.cli.plot import check_plot, plotting
from streamdbn.cli.posterior_files import writing_posteriors
from streamdbn.cli.streams import progress, writing
from streamdbn.collector import collect_rarely
from streamdbn.config import load_config
from streamdbn.errors import ConfigError, counted
from streamdbn.files.parts import History, open_history
from streamdbn.files.playback import Playback
from streamdbn.files.side_tables import NO_TABLES, Tables
from streamdbn.formats import Format
from streamdbn.ingest.rejections import Rejection
from streamdbn.operator.processor import Processor
from streamdbn.operator.stream import Operator

log = logging.getLogger("streamdbn")


class Options(NamedTuple):
    output: Path | None = None
    rejected: Path | None = None
    alerts: Path | None = None
    sort: bool = False
    source: Format | None = None
    target: Format | None = None
    plot: Path | None = None
    plotted: Sequence[str] = ()
    tables: Tables = NO_TABLES


def replay_file(config_path: Path, names: str | Sequence[str], options: Options) -> None:
    check_plot(options.plot, options.plotted)
    config = load_config(config_path).reading(options.source, options.sort)
    if options.alerts and not config.alerts:
        raise ConfigError(
            f"{config_path} has no `alerts`, so {options.alerts} would be empty. Add some, or drop --alerts."
        )
    operator = Operator(config)
    with open_history(names, tables=options.tables) as history:
        inputs = [*history.files, *config.files]
        with plotting(operator, options.plot, options.plotted, inputs):
            _replay(operator, history, options, inputs)


def _replay(operator: Operator, history: History, options: Options, inputs: list[Path]) -> None:
    live = history.live

    def opened(path: Path | None, stack: contextlib.ExitStack) -> BinaryIO | None:
        """No later output may take its path."""
        if path is None:
            return None
        file = stack.enter_context(writing(path, [*inputs], live))
        inputs.append(path)
        return file

    with writing_posteriors(operator.config, options.output, options.target, [*inputs], live) as write:
        inputs.extend(filter(None, [options.output]))
        # These are kept even if nothing is accepted, since the rejections then say why.
        with contextlib.ExitStack() as stack:
            rejected = opened(options.rejected, stack)
            alerts = opened(options.alerts, stack)
            advance = stack.enter_context(progress("Replaying", None if live else 1, to_stdout=not options.output))
            playback = Playback(operator, history, partial(write_rejection, rejected, history) if rejected else None)
            collect_rarely()
            for result in playback.run(advance, flush=True):
                write(result)
                if alerts and result.events:
                    alerts.write(result.alert_lines)
                    alerts.flush()
        _summarise(operator.processor, playback, options)


def write_rejection(file: BinaryIO, history: History, rejection: Rejection) -> None:
    file.write(rejection.encode(history.source(rejection.position), 8 * limits.RECORD_BYTES) + b"\n")


def _summarise(processor: Processor, playback: Playback, options: Options) -> None:
    counts = processor.counts
    accepted = counts["accepted"]
    rejected = counts["records"] - accepted
    records = counted(counts["records"], "record")
    posteriors = counted(counts["posteriors"], "posterior")
    log.info("%s: %s accepted, %s rejected. %s.", records, f"{accepted:,}", f"{rejected:,}", posteriors)
    for line in [*playback.reasons(), *playback.notes()]:
        log.info("  %s", line)
    if processor.compiled.config.alerts:
        log.info("Alert events: %s.%s", f"{counts['alerts']:,}", "" if options.alerts else " Write them with --alerts.")
    playback.conclude()
