"""`streamdbn backfill`"""

import contextlib
import logging
import sys
import time
from collections.abc import Callable, Iterator
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from streamdbn.cli import table_options as given
from streamdbn.cli.options import Brokers, ConfigPath, Evidence, Sort, Source, refuse_windows
from streamdbn.cli.streams import progress, writing
from streamdbn.errors import counted

if TYPE_CHECKING:
    from streamdbn.worker.backfill.storing import Stored

log = logging.getLogger("streamdbn")

app = typer.Typer()

_LOG_SECONDS = 10


class Client(StrEnum):
    java = "java"
    librdkafka = "librdkafka"
    sarama = "sarama"


_PARTITIONERS = {Client.java: "MURMUR2", Client.librdkafka: "CRC32", Client.sarama: "FNV1A"}


@app.command()
def backfill(
    config_path: ConfigPath,
    files: Evidence,
    events: given.Events = None,
    events_column: given.EventsColumn = None,
    events_label: given.EventsLabel = None,
    attributes: given.Attributes = None,
    attributes_column: given.AttributesColumn = None,
    brokers: Brokers = None,
    partitioner: Annotated[
        Client | None, Option(help="The producers' partitioner, if the input does not show it yet.")
    ] = None,
    rejected: Annotated[Path | None, Option(help="Write the rejected records here.")] = None,
    sort: Sort = False,
    source: Source = None,
) -> None:
    """Give a new app its machines' past from a history, so that it starts warm."""
    refuse_windows()
    from streamdbn.cli.replay import write_rejection
    from streamdbn.cli.running import overridden, run_to_end
    from streamdbn.collector import collect_rarely
    from streamdbn.config import load_config
    from streamdbn.files.parts import open_history
    from streamdbn.worker.backfill.storing import Backfill
    from streamdbn.worker.kafka.partitioners import Partitioner

    config = overridden(load_config(config_path).reading(source, sort), brokers)
    named = Partitioner[_PARTITIONERS[partitioner]] if partitioner else None
    tables = given.tables(events, events_column, events_label, attributes, attributes_column)
    collect_rarely()
    with open_history(files, tables=tables) as history, contextlib.ExitStack() as stack:
        keep = None
        if rejected:
            keep = partial(
                write_rejection, stack.enter_context(writing(rejected, [*history.files, *config.files])), history
            )
        with _showing_progress() as advance:
            stored = run_to_end(Backfill(config, named).run(history, advance, keep))
        _summarise(stored)


@contextlib.contextmanager
def _showing_progress() -> Iterator[Callable[[float], None]]:
    """A bar on a terminal, and otherwise a line now and then, since a backfill is often run as a job."""
    due = 0.0

    def write_line(done: float) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + _LOG_SECONDS
            log.info("Backfilling: %.0f%% done.", 100 * done)

    with progress("Backfilling", 1, to_stdout=False) as move_bar:
        advance = move_bar if sys.stderr.isatty() else write_line
        advance(0)
        yield advance


def _summarise(stored: "Stored") -> None:
    counts = stored.processor.counts
    log.info(
        "Stored the past of %s, from %s: %s accepted, %s rejected.",
        counted(stored.entities, "entity", "entities"),
        counted(counts["records"], "record"),
        f"{counts['accepted']:,}",
        f"{counts['records'] - counts['accepted']:,}",
    )
    for line in [*stored.playback.reasons(), *stored.playback.notes()]:
        log.info("  %s", line)
    stored.playback.conclude()
    if stored.overlap:
        log.info(
            "The input begins with %s of the same records, which the app will skip.", counted(stored.overlap, "offset")
        )
    log.info("Start the app with `streamdbn run`. It will publish the alerts that are firing.")
