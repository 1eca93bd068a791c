"""Checks the arrays that are given to an Engine, and describes them to compiled code without copying them."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from streamdbn.arrays import Floats, Ints
from streamdbn.errors import EvidenceError
from streamdbn.model import Model, Variable
from streamdbn.tape.evidence import Columns
from streamdbn.tape.operations import SOFT

# The fields of a stream: one [entities, slices] array that fills one evidence column.
ADDRESS, ENTITY_STRIDE, SLICE_STRIDE, COLUMN, SCREENED = range(5)


class Readings:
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
        self.arrays: list[tuple[Floats, int, bool]] = []
        for name, array in given.items():
            column = columns.number[name]
            if array.ndim == 2:
                self.arrays.append((array, column, True))
            else:
                self.arrays.append((_soft_markers(name, array), column, False))
                self.arrays += [(array[..., k], columns.soft_at[column] + k, False) for k in range(array.shape[2])]
        self.streams: Ints = np.array([(a.ctypes.data, *a.strides, *rest) for a, *rest in self.arrays], np.int64)


def _as_array(variable: Variable, values: ArrayLike) -> Floats:
    if variable.source != variable.name:
        raise EvidenceError(f"{variable.name} is computed from {variable.source}. Pass the readings of that alone.")
    try:
        array: Floats = np.require(np.ma.filled(np.ma.asarray(values, float), np.nan), requirements="A")
    except (TypeError, ValueError) as cause:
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
