"""A column of a table, kept so that each distinct cell is read once."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamdbn.arrays import Ints
from streamdbn.ingest.values import BadValueError


@dataclass(frozen=True)
class Cells(Sequence[Any]):
    """As a sequence it has one value for each row. `values` may hold one twice, once they have been converted."""

    values: list[Any]
    codes: Ints  # for each row, its place in `values`

    @classmethod
    def of(cls, cells: Sequence[Any]) -> "Cells":
        if isinstance(cells, Cells):
            return cells
        distinct = dict.fromkeys(cells)
        places = dict(zip(distinct, range(len(distinct)), strict=True))
        return cls(list(distinct), np.fromiter(map(places.__getitem__, cells), np.int64, len(cells)))

    @classmethod
    def constant(cls, value: object, rows: int) -> "Cells":
        return cls([value], np.zeros(rows, np.int64))

    @classmethod
    def zipped(cls, columns: Sequence["Cells"]) -> "Cells":
        """Each value is a tuple, with one cell of each column."""
        return cls.of(list(zip(*columns, strict=True)))

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, index: Any) -> Any:
        return Cells(self.values, self.codes[index]) if isinstance(index, slice) else self.values[self.codes[index]]

    def __iter__(self) -> Iterator[Any]:
        cells: list[Any] = np.fromiter(self.values, object, len(self.values))[self.codes].tolist()
        return iter(cells)

    def select(self, rows: Ints) -> "Cells":
        """Keeps only the values that those rows have."""
        used, codes = np.unique(self.codes[rows], return_inverse=True)
        return Cells([self.values[code] for code in used.tolist()], codes)

    def map(self, convert: Callable[[Any], Any]) -> "Cells":
        return Cells(list(map(convert, self.values)), self.codes)

    def read(self, convert: Callable[[Any], Any]) -> tuple["Cells", dict[int, str]]:
        """A value that cannot be converted is None. Also gives why, by row."""
        values: list[Any] = []
        messages = {}
        for code, value in enumerate(self.values):
            try:
                values.append(convert(value))
            except BadValueError as error:
                values.append(None)
                messages[code] = str(error)
        by_row = {row: messages[self.codes[row]] for row in self.rows_with(list(messages)).tolist()}
        return Cells(values, self.codes), by_row

    def rows_with(self, codes: list[int]) -> Ints:
        return np.flatnonzero(np.isin(self.codes, codes)) if codes else np.zeros(0, np.int64)
