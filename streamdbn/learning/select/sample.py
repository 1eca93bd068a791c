"""A first look at a history's cells, as text, before anything is known of its columns."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache
from itertools import chain, islice
from typing import NamedTuple

import msgspec
import numpy as np

from streamdbn import limits
from streamdbn.arrays import Floats
from streamdbn.config.files import File
from streamdbn.documents import as_name
from streamdbn.errors import EvidenceError
from streamdbn.files.cells import Cells
from streamdbn.files.headers import Wanted, loosely, with_numbers
from streamdbn.files.json_files import json_batches
from streamdbn.files.lines import read_text
from streamdbn.files.numbers import MISSING, Numbers
from streamdbn.files.parts import History, Part, Stream
from streamdbn.files.reading import format_of_part, text_rows
from streamdbn.files.rows import Rows
from streamdbn.formats import Format
from streamdbn.ingest.messages import Messages

_MOST_CELLS = 1_000_000
_MOSTLY = 0.5
_FEWEST_ROWS_EACH = 5  # of a machine
_decode_object = msgspec.json.Decoder(dict).decode
_MISSING = frozenset(MISSING)
_MOST_SEEN = limits.INIT_COLUMNS + len(MISSING)  # narrow rows may name so many sensors


class _Block(NamedTuple):
    names: list[str]  # blank for a column that has none
    height: int
    cells: Callable[[int], Cells]


class Sample:
    """Owns blocks of rows from all over a history. A column that a file lacks is blank there.

    It also knows every column, and every word of a column that has few, in the blocks that it did not keep. In a
    history that is in order of sensor, or has a file for each, those hold whole sensors.
    """

    def __init__(self, history: History, settings: File) -> None:
        wanted, self.row_names = _find_header(history.parts[0], settings)
        settings = settings.model_copy(update={"row_names": self.row_names})
        self._seen: dict[str, dict[str, None]] = {}  # each column's distinct cells, until there are many
        self._decimal = settings.decimal
        self._rows_with_seen: Counter[str] = Counter()  # by column, until that shows that its cells recur
        blocks = _evenly(map(self._noted, _blocks(history, settings, wanted)))
        if not blocks:
            raise EvidenceError(f"{history.name} has no rows. Give a history with a row for each time and machine.")
        self.rows = sum(block.height for block in blocks)
        self.headless = not any(blocks[0].names)
        self._numbers: dict[str, Floats] = {}
        self.columns = _joined(list(self._seen), blocks)

    def _noted(self, block: _Block) -> _Block:
        check_width(len(block.names), "columns")
        for place, name in enumerate(with_numbers(block.names)):
            seen = self._seen.setdefault(name, {})
            if len(seen) <= _MOST_SEEN:
                seen |= dict.fromkeys(islice(map(str.strip, block.cells(place).values), _MOST_SEEN + 1))
            if not self._recurs(name) and self._may_be_names(seen):
                cells = block.cells(place)
                self._rows_with_seen[name] += int(
                    np.array([cell.strip() in seen for cell in cells.values])[cells.codes].sum()
                )
        check_width(len(self._seen), "columns")
        return block

    def _may_be_names(self, seen: dict[str, None]) -> bool:
        """There is no need to follow a column of few values, which the sample shows well, or one of fractions."""
        return len(seen) > _MOST_SEEN and not (self._as_numbers(Cells.of(list(islice(seen, 5)))) % 1 > 0).any()

    def _recurs(self, name: str) -> bool:
        return self._rows_with_seen[name] >= _FEWEST_ROWS_EACH * len(self._seen[name])

    def has_rows_for_each(self, name: str) -> bool:
        """Whether a column's values come several times each. In a large fleet, the sample alone would not show that."""
        return 0 < len(self.words(name)) <= self.rows / _FEWEST_ROWS_EACH or self._recurs(name)

    def numbers(self, name: str) -> Floats:
        """NaN for a cell that is not one under either decimal mark."""
        if name not in self._numbers:
            self._numbers[name] = self._as_numbers(self.columns[name])
        return self._numbers[name]

    def _as_numbers(self, cells: Cells) -> Floats:
        readers = [Numbers("", style) for style in ([self._decimal] if self._decimal else ["point", "comma"])]
        numbers = readers[0].floats(cells.values)
        if numbers is None:
            numbers = np.array([_number(cell, readers) for cell in cells.values])
        return numbers[cells.codes]

    def is_numeric(self, name: str) -> bool:
        if filled := _count_filled(self.columns[name]):
            return bool(np.isfinite(self.numbers(name)).sum() > _MOSTLY * filled)
        return self.are_numbers(Cells.of(self.words(name)))

    def are_numbers(self, cells: Cells) -> bool:
        """Whether most of those that are filled are."""
        return bool(np.isfinite(self._as_numbers(cells)).sum() > _MOSTLY * _count_filled(cells))

    def words(self, name: str) -> list[str]:
        """The distinct cells that are filled."""
        cells = self._seen[name] | dict.fromkeys(self.columns[name].values)
        return [cell for cell in cells if cell not in _MISSING]


def check_width(count: int, what: str) -> None:
    if count > limits.INIT_COLUMNS:
        raise EvidenceError(
            f"The history has {count:,} {what} or more, past the limit of {limits.INIT_COLUMNS:,}. Give each machine "
            f"its own rows, or split the {what} among several files and run `init` on each."
        )


def _count_filled(cells: Cells) -> int:
    return int(np.array([cell not in _MISSING for cell in cells.values], bool)[cells.codes].sum())


def _number(cell: str, readers: list[Numbers]) -> float:
    with contextlib.suppress(ValueError):
        return float(cell)
    for reader in readers:
        with contextlib.suppress(ValueError):
            return float(reader.plain(cell))
    return np.nan


def _evenly(blocks: Iterator[_Block]) -> list[_Block]:
    """Whenever there are too many, every other one goes, and from then on half as many are kept."""
    kept: list[_Block] = []
    stride = 1
    for index, block in enumerate(blocks):
        if index % stride:
            continue
        columns = [block.cells(place) for place in range(len(block.names))]
        kept.append(block._replace(cells=columns.__getitem__))
        if len(kept) > 2 and sum(each.height * len(each.names) for each in kept) > _MOST_CELLS:
            kept = kept[::2]
            stride *= 2
    return kept


def _joined(names: list[str], blocks: list[_Block]) -> dict[str, Cells]:
    own_names = [with_numbers(block.names) for block in blocks]
    columns = {}
    for name in names:
        cells: list[str] = []
        for block, own in zip(blocks, own_names, strict=True):
            cells += block.cells(own.index(name)).map(str.strip) if name in own else [""] * block.height
        columns[name] = Cells.of(cells)
    return columns


def _find_header(part: Part, settings: File) -> tuple[Wanted | None, bool]:
    """The names by which a config would know the header, and whether each row begins with a cell that it lacks."""
    if format_of_part(part, settings) not in (Format.csv, Format.xlsx):
        return None, False
    with part.open() as stream:
        by_shape = next(text_rows(part, stream, settings, None), None)
    if by_shape is None or not any(by_shape.header.names):
        return None, False
    wanted = Wanted(frozenset(map(loosely, filter(None, by_shape.header.names))), "time")
    with part.open() as stream:
        by_name = next(text_rows(part, stream, settings, wanted))
    too_wide = not by_shape.header.names[0] and len(by_name.rejections) > _MOSTLY * by_name.height
    return wanted, settings.row_names or too_wide


def _blocks(history: History, settings: File, wanted: Wanted | None) -> Iterator[_Block]:
    for part in history.parts:
        with part.open() as stream:
            for block in _blocks_of_part(part, stream, settings, wanted):
                if block.height:
                    yield _with_constants(block, part.partition)


def _blocks_of_part(part: Part, stream: Stream, settings: File, wanted: Wanted | None) -> Iterator[_Block]:
    form = format_of_part(part, settings)
    if form == Format.parquet:
        from streamdbn.files.parquet import open_parquet

        with open_parquet(part, stream.plain) as file:
            yield from map(_of_rows, file.rows())
    elif form == Format.jsonl:
        batches = json_batches(read_text(stream.plain, part.name, settings.encoding), part.name, False)
        yield from (_of_messages(batch()) for batch in batches)
    else:
        yield from map(_of_rows, text_rows(part, stream, settings, wanted))


def _of_rows(rows: Rows) -> _Block:
    return _Block(rows.header.names, rows.height, rows.cells)


def _of_messages(messages: Messages) -> _Block:
    """The plain fields of those that are objects."""
    records = []
    for text in messages.values:
        try:
            records.append(_decode_object(text))
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            continue

    def is_plain(name: str) -> bool:
        return any(name in record and not isinstance(record[name], dict | list) for record in records)

    names = list(filter(is_plain, dict.fromkeys(chain.from_iterable(records))))

    @cache
    def cells(place: int) -> Cells:
        values = [record.get(names[place]) for record in records]
        if set(map(type, values)) in ({str}, {int}, {float}):
            # Values of one type are equal only if their texts are, so each is spelled once.
            return Cells.of(values).map(_as_text)
        return Cells.of(list(map(_as_text, values)))

    return _Block(names, len(records), cells)


def _as_text(value: object) -> str:
    return str(as_name(value) if isinstance(value, bool) else value)


def _with_constants(block: _Block, constants: dict[str, str]) -> _Block:
    """Those of a partitioned folder."""
    added = [name for name in constants if name not in block.names]

    def cells(place: int) -> Cells:
        beyond = place - len(block.names)
        return block.cells(place) if beyond < 0 else Cells.constant(constants[added[beyond]], block.height)

    return _Block([*block.names, *added], block.height, cells)
