"""A history's files, as batches of records whose entities and times have been read."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple, TypeVar

import msgspec

from streamdbn.config import Config
from streamdbn.config.files import File
from streamdbn.errors import EvidenceError
from streamdbn.files.bindings import Bindings
from streamdbn.files.cells import Cells
from streamdbn.files.dates import Dates
from streamdbn.files.delimited import read_delimited
from streamdbn.files.findings import Findings
from streamdbn.files.headers import Names, Wanted, indexes_message, needs_nesting, paths_read, wanted_by
from streamdbn.files.json_files import json_batches
from streamdbn.files.lines import in_lines, read_text, read_utf8
from streamdbn.files.parts import History, Part, Stream, first_position
from streamdbn.files.rows import Rows
from streamdbn.files.suffixes import input_format
from streamdbn.files.table_fields import Table
from streamdbn.files.timestamps import Timestamps
from streamdbn.formats import Format
from streamdbn.ingest.intake import CELLS_AT_ONCE, Intake
from streamdbn.ingest.messages import Messages
from streamdbn.ingest.unpacked import Unpacked
from streamdbn.tape.evidence import Columns

# Messages must be parsed whole to find their times, so skimming takes a file's first blocks, and then one in so many.
_FIRST_BLOCKS = 8
_ONE_BLOCK_IN = 32

Block = TypeVar("Block")


class Batch(NamedTuple):
    records: Unpacked  # with their fields
    done: float  # the share of the history that has been read


def format_of_part(part: Part, settings: File) -> Format:
    return settings.format or input_format(part.path) or Format.jsonl


def text_rows(part: Part, stream: Stream, settings: File, wanted: Wanted | None) -> Iterator[Rows]:
    """Of CSV or a workbook."""
    if format_of_part(part, settings) == Format.xlsx:
        from streamdbn.files.workbooks import read_workbook

        return read_workbook(stream.plain, part.name, settings, wanted)
    return read_delimited(in_lines(read_text(stream.plain, part.name, settings.encoding)), part.name, settings, wanted)


class Reader:
    """One pass through a history. It owns what the files share, such as the order of day and month.

    A pass that is `surveying` is after the entities and times, and leaves out what it can of the rest. One that is
    `skimming` also leaves out most blocks of JSON, so the times that it gives have gaps.
    """

    def __init__(
        self, history: History, config: Config, counts: Counter[str], surveying: bool = False, skimming: bool = False
    ) -> None:
        self.dates = Dates(config.file.dates, patient=surveying)
        self._history = history
        self._config = config
        self._surveying = surveying
        self._skimming = skimming
        self._findings = Findings(counts)
        self._timestamps = Timestamps(config.time, self.dates)
        columns = Columns(config.model)
        self._intake = Intake(config, columns, counts, mapped=True)
        self._most_messages = CELLS_AT_ONCE // columns.width + 1

    def batches(self) -> Iterator[Batch]:
        total = sum(part.size or 0 for part in self._history.parts) or 1
        done = 0
        for index, part in enumerate(self._history.parts):
            size = part.size or 0
            with part.open() as stream:
                for records, share in self._read_part(part, stream):
                    yield Batch(_moved(records, first_position(index)), (done + share() * size) / total)
            done += size
        self.dates.conclude()
        self._findings.conclude()

    def _read_part(self, part: Part, stream: Stream) -> Iterator[tuple[Unpacked, Callable[[], float]]]:
        form = format_of_part(part, self._config.file)
        if form == Format.parquet:
            # Importing polars takes longer than replaying a small file.
            from streamdbn.files.parquet import open_parquet

            with open_parquet(part, stream.plain) as file:
                read = {path if path in file.schema else path.partition(".")[0] for path in paths_read(self._config)}
                if needs_nesting(self._config) or any(file.schema[name].is_nested() for name in read & {*file.schema}):
                    batches = self._parse(part, self._sample(file.messages()))
                else:
                    batches = self._tabulate(part, file.rows())
                yield from ((records, file.share) for records in batches)
            return
        if form == Format.jsonl:
            batches = self._parse(part, self._json_messages(part, stream))
        elif needs_nesting(self._for_table([])):
            raise EvidenceError(
                f"{part.name} is a table, but `input` describes nested messages (`each`, `readings`, `jmespath` or a "
                "$ path). Use a config whose `input` names the file's columns."
            )
        else:
            batches = self._tabulate(part, text_rows(part, stream, self._config.file, wanted_by(self._config)))
        yield from ((records, stream.share) for records in batches)

    def _tabulate(self, part: Part, batches: Iterable[Rows]) -> Iterator[Unpacked]:
        header = None
        alone = len(self._history.parts) == 1
        for rows in batches:
            if rows.header is not header:
                header = rows.header
                bindings = Bindings(self._for_table(header.names), header, part, alone, self._findings)
                alone = alone and bindings.sources["entity"].constant is not None
                table = Table(self._config, bindings, self._findings, self._timestamps)
            if records := table.unpack(rows, self._surveying):
                yield records

    def _for_table(self, columns: list[str]) -> Config:
        """An `input.reset` that is none of its columns is for work orders, whose place a table of events takes."""
        mapping = self._config.input
        if not (self._history.tables.events and mapping and mapping.reset):
            return self._config
        if not mapping.reset.jmespath and all(map(Names(columns).places, mapping.reset.field)):
            return self._config
        return replace(self._config, input=mapping.model_copy(update={"reset": None}))

    def _json_messages(self, part: Part, stream: Stream) -> Iterator[Messages]:
        encoding = self._config.file.encoding
        blocks = read_text(stream.plain, part.name, encoding) if encoding else read_utf8(stream.plain, part.name)
        return (batch() for batch in self._sample(json_batches(blocks, part.name, indexes_message(self._config))))

    def _sample(self, blocks: Iterator[Block]) -> Iterator[Block]:
        if not self._skimming:
            return blocks
        return (block for k, block in enumerate(blocks) if k < _FIRST_BLOCKS or k % _ONE_BLOCK_IN == 0)

    def _parse(self, part: Part, batches: Iterable[Messages]) -> Iterator[Unpacked]:
        for batch in batches:
            for start in range(0, len(batch.values), self._most_messages):
                messages = batch.part(start, min(start + self._most_messages, len(batch.values)))
                records = self._intake.unpack(_with_fields(messages, part.partition))
                if len(records.origins):
                    yield self._with_times(records, part.name)

    def _with_times(self, records: Unpacked, file: str) -> Unpacked:
        fields = self._intake.parse(records)

        def series(record: int) -> object:
            flat = records.records.values[record]
            narrow = self._config.input and self._config.input.narrow
            return fields.entities[record], frozenset(flat) if narrow else None

        times = self._timestamps.read(Cells.of(list(fields.times)), file, series, records.rejections)
        return records._replace(fields=fields._replace(times=times))


def _with_fields(messages: Messages, partition: dict[str, str]) -> Messages:
    """Puts a folder's partition columns into each object. A field of the object's own comes later, and so wins."""
    if not partition:
        return messages
    opening = msgspec.json.encode(partition)[:-1] + b","
    return messages._replace(
        values=[opening + value[1:] if value.startswith(b'{"') else value for value in messages.values]
    )


def _moved(records: Unpacked, by: int) -> Unpacked:
    if not by:
        return records
    return records._replace(
        originals=records.originals._replace(positions=records.originals.positions + by),
        records=records.records._replace(positions=records.records.positions + by),
    )
