"""A batch of a table's rows, the same whether they came from CSV, Parquet or a workbook."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from streamdbn.arrays import Floats, Ints
from streamdbn.files.cells import Cells
from streamdbn.files.numbers import Numbers
from streamdbn.ingest.messages import Messages
from streamdbn.ingest.rejections import Rejections


@dataclass(frozen=True, eq=False)
class Header:
    """What the batches of one table share. A file has another wherever its columns change."""

    file: str  # as messages name it
    names: list[str]
    numbers: Numbers
    durations: frozenset[int] = frozenset()  # the columns that hold lengths of time, in seconds
    float32s: frozenset[int] = frozenset()  # those that hold only seven digits


class Rows(NamedTuple):
    """The functions take a column's place. Any column can be had as text; the other two are short cuts."""

    header: Header
    messages: Messages
    rejections: Rejections
    cells: Callable[[int], Cells]
    numbers: Callable[[int], Floats | None] = lambda column: None  # if they are plainly numbers
    instants: Callable[[int], Ints | None] = lambda column: None  # if they are plainly times in UTC

    @property
    def height(self) -> int:
        return len(self.messages.values)

    def select(self, rows: Ints) -> "Rows":
        def of_rows(column: Any) -> Any:
            return None if column is None else column[rows]

        rejected = np.flatnonzero(np.isin(rows, list(self.rejections))).tolist()
        return Rows(
            self.header,
            Messages(Originals(self.messages.values.__getitem__, rows), self.messages.positions[rows]),
            Rejections({place: self.rejections[rows[place]] for place in rejected}),
            lambda column: self.cells(column).select(rows),
            lambda column: of_rows(self.numbers(column)),
            lambda column: of_rows(self.instants(column)),
        )


class Originals(Sequence[bytes]):
    """Rows as a rejection shows them. Few are ever asked for, so each is made only then."""

    def __init__(self, fetch: Callable[[int], bytes], rows: range | Ints) -> None:
        self._fetch = fetch
        self._rows = rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Originals(self._fetch, self._rows[index])
        return self._fetch(int(self._rows[index]))
