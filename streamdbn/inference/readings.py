"""Checks the arrays that are given to an Engine, and describes them to compiled code without copying them."""

import copy
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from streamdbn.arrays import Floats, Records, int_fields
from streamdbn.errors import EvidenceError
from streamdbn.inference.pieces import Pieces, with_inputs_held
from streamdbn.model import Model, Variable
from streamdbn.tape.evidence import Columns
from streamdbn.tape.operations import SOFT

# A stream is one [entities, slices] array that fills one evidence column. Its strides are in bytes.
STREAM = int_fields("address", "entity_stride", "slice_stride", "column", "screened")


class Stream(NamedTuple):
    array: Floats
    column: int
    screened: bool  # its values have yet to be checked

    @property
    def record(self) -> tuple[int, ...]:
        return self.array.ctypes.data, *self.array.strides, self.column, self.screened


class Readings:
    """Keeps alive the arrays that `records` point to."""

    def __init__(self, model: Model, columns: Columns, readings: Mapping[str, ArrayLike]) -> None:
        if not isinstance(readings, Mapping) or not readings:
            raise EvidenceError(
                "No readings were given. Pass a mapping from variable names to [entities, slices] arrays."
            )
        given = {name: _as_array(model.variable(name, EvidenceError), values) for name, values in readings.items()}
        shapes = {array.shape[:2]: name for name, array in given.items()}
        if len(shapes) > 1:
            found = ", ".join(f"{name} has {shape}" for shape, name in shapes.items())
            raise EvidenceError(f"The readings differ in shape: {found}. Pad them to one [entities, slices] with NaN.")
        if unset := [name for name, variable in model.variables.items() if variable.scheduled and name not in given]:
            raise EvidenceError(f"{unset[0]} follows the clock, and an Engine has none. Pass its state in each slice.")
        self.entities, self.slices = next(iter(shapes))
        self.names = frozenset(given)
        self.columns = columns
        self.streams: list[Stream] = []
        for name, array in given.items():
            column = columns.number[name]
            if array.ndim == 2:
                self.streams.append(Stream(array, column, screened=True))
                continue
            self.streams.append(Stream(_soft_markers(name, array), column, screened=False))
            for state in range(array.shape[2]):
                self.streams.append(Stream(array[..., state], columns.soft_at[column] + state, screened=False))

    @property
    def records(self) -> Records:
        return np.array([stream.record for stream in self.streams], STREAM)

    def of_first(self, entities: int) -> "Readings":
        return self._with_arrays([stream.array[:entities] for stream in self.streams])

    def in_pieces(self, entity: int, pieces: Pieces) -> "Readings":
        """Each piece of one entity's readings, as an entity."""
        arrays = []
        for stream in self.streams:
            values = stream.array[entity, : pieces.slices]
            if stream.screened:
                values = with_inputs_held(self.columns.variables[stream.column], values)
            arrays.append(pieces.cut(values))
        return self._with_arrays(arrays)

    def _with_arrays(self, arrays: list[Floats]) -> "Readings":
        other = copy.copy(self)
        other.streams = [stream._replace(array=array) for stream, array in zip(self.streams, arrays, strict=True)]
        other.entities, other.slices = arrays[0].shape
        return other


def _as_array(variable: Variable, values: ArrayLike) -> Floats:
    if variable.source != variable.name:
        raise EvidenceError(f"{variable.name} is computed from {variable.source}. Pass the readings of that alone.")
    try:
        if np.iscomplexobj(values):
            raise TypeError("they are complex")
        array: Floats = np.require(np.ma.filled(np.ma.asarray(values, float), np.nan), requirements="A")
    except (TypeError, ValueError, OverflowError) as cause:
        raise EvidenceError(
            f"The readings of {variable.name} are not an array of numbers ({cause}). "
            "Give a discrete reading as its state's index, and a missing one as NaN."
        ) from None
    soft = variable.discrete and not variable.regime
    if array.ndim != 2 and not (soft and array.shape[2:] == (len(variable.states),)):
        likelihoods = f", or likelihoods as [entities, slices, {len(variable.states)}]" if soft else ""
        raise EvidenceError(
            f"The readings of {variable.name} have the shape {array.shape}. Give them as [entities, "
            f"slices]{likelihoods}; for one entity, that is readings[None]."
        )
    return array


def _soft_markers(name: str, likelihoods: Floats) -> Floats:
    missing = np.isnan(likelihoods).all(axis=-1)
    usable = (np.isfinite(likelihoods) & (likelihoods >= 0)).all(axis=-1) & (likelihoods > 0).any(axis=-1)
    if not (usable | missing).all():
        entity, t = np.argwhere(~(usable | missing))[0]
        raise EvidenceError(
            f"The likelihood of {name} for entity {entity}, slice {t} is {likelihoods[entity, t].tolist()}. "
            "Give finite numbers, none negative and not all zero, or all NaN if there is no evidence."
        )
    return np.where(missing, np.nan, SOFT)
