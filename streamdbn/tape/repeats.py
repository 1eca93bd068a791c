"""Takes a slice's repeated readings as independent evidence.

One reading of each variable *stands*: it is in the evidence row, and the tape takes it as usual. The likelihoods of the
others are multiplied here into one table for each variable, which the tape takes as a further factor.
"""

import math
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdbn.arrays import Floats, Record, Records, int_fields
from streamdbn.compiler.junction_tree import cells
from streamdbn.compiler.template import Template
from streamdbn.model import Node, Table
from streamdbn.native.extended import ZERO
from streamdbn.native.jit import entry, inline
from streamdbn.native.lanes import Pointer, pointer, shift
from streamdbn.tape.constants import packed_over
from streamdbn.tape.density import density_at, log2_density_of_one
from streamdbn.tape.evidence import Columns
from streamdbn.tape.operations import SOFT

# A log lists a slice's readings as they came. A soft one is followed by an entry for each state, with this column.
READING = np.dtype([("column", np.int32), ("stands", np.int32), ("time", np.int64), ("value", np.float64)])
LIKELIHOOD = -1
Log = NDArray[Any]


class _Kind(IntEnum):
    OWN_STATE = 0  # the table is over the variable itself, and each reading is another look at its one state
    TABLE = 1
    DENSITY = 2


# One variable's table: its mantissas from `cell` on, then its exponents. `parameters` is where its distribution starts.
_PLACE = int_fields("kind", "cell", "rows", "states", "parameters")


class RepeatTables(NamedTuple):
    """How to fill the tables of repeated readings. A variable that is not repeated has no rows."""

    places: Records  # [ages, variables]
    parameters: Floats  # the packed distributions


def table_places(template: Template) -> tuple[dict[str, int], int]:
    """Where each repeated variable's table starts, and the cells of them all."""
    places = {}
    end = 0
    for name in template.repeated:
        places[name] = end
        scopes = (template.repeat_scope(name, age) for age in range(template.steady_age + 1))
        end += 2 * max(cells(scope, template.sizes) for scope in scopes)
    return places, end


def new_repeat_tables(template: Template, columns: Columns) -> RepeatTables:
    places = np.zeros((template.steady_age + 1, len(columns.variables)), _PLACE)
    parameters = [np.zeros(0)]
    end = 0
    for name, cell in table_places(template)[0].items():
        variable = template.network.variables[name]
        for age in range(len(places)):
            scope = template.repeat_scope(name, age)
            distribution = variable.distribution_at(age)
            place = places[age, columns.number[name]]
            place["cell"] = cell
            place["rows"] = cells(scope, template.sizes)
            place["states"] = len(variable.states)
            if distribution is None or Node(name) in scope:
                place["kind"] = _Kind.OWN_STATE
                continue
            place["kind"] = _Kind.TABLE if isinstance(distribution, Table) else _Kind.DENSITY
            place["parameters"] = end
            parameters.append(packed_over(distribution, scope).ravel())
            end += len(parameters[-1])
    return RepeatTables(places, np.concatenate(parameters))


@inline
def _log2_soft(probabilities: Pointer, likelihoods: Log) -> float:
    """Likelihoods are scaled by the largest that counts, since they may be of any size."""
    top = 0.0
    for state in range(len(likelihoods)):
        if probabilities[state]:
            top = max(top, likelihoods[state]["value"])
    if not top:
        return -math.inf
    total = 0.0
    for state in range(len(likelihoods)):
        if probabilities[state]:
            total += likelihoods[state]["value"] / top * probabilities[state]
    return float(np.log2(top) + np.log2(total))


@inline
def _log2_likelihood(place: Record, parameters: Pointer, log: Log, at: int, row: int) -> float:
    value = log[at]["value"]
    if place.kind == _Kind.DENSITY:
        return log2_density_of_one(density_at(parameters, row), value)
    if place.kind == _Kind.OWN_STATE:
        if value == SOFT:
            return float(np.log2(log[at + 1 + row]["value"]))
        return 0.0 if value == row else -math.inf
    probabilities = shift(parameters, place.states * row)
    if value == SOFT:
        return _log2_soft(probabilities, log[at + 1 : at + 1 + place.states])
    return float(np.log2(probabilities[int(value)]))


@inline
def fill_repeats(repeats: RepeatTables, log: Log, age: int, tables: Pointer, lanes: int, blank: int) -> None:
    """Fills one lane of the tables, without the column `blank`.

    Whole parts of the logarithms are summed apart, so a wild one blurs no other.
    """
    places = repeats.places[min(age, len(repeats.places) - 1)]
    for place in places:
        for cell in range(place.cell, place.cell + 2 * place.rows):
            tables[cell * lanes] = 0.0
    for at in range(len(log)):
        column = log[at]["column"]
        if column == LIKELIHOOD or log[at]["stands"] or log[at]["column"] == blank:
            continue
        place = places[column]
        parameters = shift(pointer(repeats.parameters), place.parameters)
        for row in range(place.rows):
            power = max(_log2_likelihood(place, parameters, log, at, row), ZERO)
            tables[(place.cell + row) * lanes] += power - np.rint(power)
            tables[(place.cell + place.rows + row) * lanes] += np.rint(power)
    for place in places:
        for cell in range(place.cell, place.cell + place.rows):
            fraction = tables[cell * lanes]
            exponent_at = (cell + place.rows) * lanes
            tables[cell * lanes] = np.exp2(fraction - np.rint(fraction))
            tables[exponent_at] = max(tables[exponent_at] + np.rint(fraction), ZERO)


@entry
def fill_repeats_into(repeats: RepeatTables, log: Log, age: int, tables: Floats) -> None:
    fill_repeats(repeats, log, age, pointer(tables), 1, -1)
