"""Posterior records as typed columns. The writers of JSON, Avro, CSV and Parquet all read these."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdbn.arrays import Floats, Ints, Records
from streamdbn.config import Config
from streamdbn.config.forecasts import NumberPath
from streamdbn.publish.slice_times import slice_starts
from streamdbn.tracking.result_columns import ResultColumns
from streamdbn.tracking.state import NEVER
from streamdbn.tracking.work import POSTERIOR


class Number(NamedTuple):
    """One of the numbers that every record has."""

    path: NumberPath  # such as ("posterior", "health", "worn")
    column: int  # in `Posteriors.results`
    whole: bool = False  # a count of slices
    nullable: bool = (
        False  # an endless wait or a missing reading, which is infinite in the column and null when written
    )
    flag: bool = False  # 0 or 1 in the column, and false or true when written
    of_state: bool = False  # a state's posterior probability


def _is_nullable(config: Config, path: NumberPath) -> bool:
    if path[0] == "forecast":
        return config.forecasts[path[1]].kind == "until"
    return path[0] == "expected" and path[-1] == "read"


class PosteriorSchema:
    """What one config's posterior records hold. Writers take the shape from here, and know nothing of the model."""

    def __init__(self, config: Config, exact: bool = True) -> None:
        """Unless the model's plan is `exact`, `columns` marks every record as approximate."""
        layout = ResultColumns(config)
        self.time = config.time
        self.model = config.model.label
        self.numbers = [
            Number(
                path,
                layout.columns[path],
                whole=config.is_whole(path),
                nullable=_is_nullable(config, path),
                flag=path[0] == "expected" and path[-1] == "stuck",
                of_state=path[0] == "posterior" and config.model.variables[path[1]].discrete,
            )
            for path in config.numbers
        ]
        self.smooths = bool(config.smooth)
        posterior = [number for number in self.numbers if self.smooths and number.path[0] == "posterior"]
        # Their paths start below a record's `smoothed`.
        self.smoothed = [number._replace(column=layout.smoothed + number.column) for number in posterior]
        self.may_approximate = bool(config.inference.approximate or config.model.blocks)
        self._exact = exact
        self._width = layout.width

    def columns(self, entities: Sequence[str], posteriors: Records, results: Floats) -> "Posteriors":
        """From the tracker's rows. `entities` are those of the batch's records, and `results` is kept, not copied."""
        return Posteriors(
            schema=self,
            names=entities,
            name_indices=posteriors["record"].copy(),
            slices=posteriors["number"].copy(),
            results=results,
            smoothed_slices=posteriors["smoothed"].copy(),
            restarted=posteriors["restarted"].astype(np.bool_),
            approximate=(posteriors["approximate"] > 0) | (not self._exact),
        )

    def empty(self) -> "Posteriors":
        return self.columns([], np.zeros(0, POSTERIOR), np.zeros((0, self._width)))


@dataclass(eq=False, slots=True)
class Posteriors:
    """Posterior records in the order of publishing, one to a row. It owns its arrays, so it can be written later."""

    schema: PosteriorSchema
    names: Sequence[str]
    name_indices: Ints  # [rows]: the entity's place in `names`
    slices: Ints  # [rows]
    results: Floats  # [rows, columns]: each of the schema's numbers says which column is its own
    smoothed_slices: Ints  # [rows]: NEVER where a record has nothing smoothed, and those numbers then mean nothing
    restarted: NDArray[np.bool_]  # [rows]
    approximate: NDArray[np.bool_]  # [rows]

    def __len__(self) -> int:
        return len(self.slices)

    @property
    def entities(self) -> list[str]:
        return list(map(self.names.__getitem__, self.name_indices.tolist()))

    @property
    def times(self) -> Ints:
        """The slices' starts in microseconds since the epoch, or else their steps."""
        return slice_starts(self.schema.time, self.slices)

    @property
    def has_smoothed(self) -> NDArray[np.bool_]:
        present: NDArray[np.bool_] = self.smoothed_slices != NEVER
        return present

    def values(self, number: Number) -> Floats:
        # Adding zero takes the sign off a negative zero.
        return self.results[:, number.column] + 0.0
