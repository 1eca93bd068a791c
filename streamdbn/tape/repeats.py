"""Weighs a slice's repeated readings as independent evidence.

One reading of each variable *stands*: it is in the evidence row, and the tape weighs it as usual. The others are
multiplied here into one table for each variable, which the tape takes as a further factor.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdbn.arrays import Floats, Ints
from streamdbn.compiler.junction_tree import Scope, cells
from streamdbn.compiler.template import Template
from streamdbn.compiler.terms import Readings
from streamdbn.model import Node, Table
from streamdbn.native.extended import ZERO
from streamdbn.native.jit import entry, inline
from streamdbn.native.lanes import Pointer, pointer, shift
from streamdbn.tape.constants import Constants, spread
from streamdbn.tape.evidence import Columns
from streamdbn.tape.operations import SOFT

# A log lists a slice's readings as they came. A soft one is followed by an entry for each state, with this column.
READING = np.dtype([("column", np.int32), ("stands", np.int32), ("time", np.int64), ("value", np.float64)])
LIKELIHOOD = -1
Log = NDArray[Any]

_CELL, _ROWS, _LAW = range(3)
_OWN_STATE = -1  # in place of a law, where the table is over the variable itself


class Weigher(NamedTuple):
    places: Ints  # [ages, variables, (first cell, rows, law)]; a table is its mantissas, then its exponents
    laws: Floats  # for each row, a density's four constants or the probability of each state
    states: Ints


def table_places(template: Template) -> tuple[dict[str, int], int]:
    """Where each repeated variable's table starts, and the cells of them all."""
    places, end, ages = {}, 0, range(template.steady_age + 1)
    for name in template.repeated:
        places[name] = end
        end += 2 * max(cells(template.repeat_scope(name, age), template.sizes) for age in ages)
    return places, end


def new_weigher(template: Template, columns: Columns) -> Weigher:
    places = np.zeros((template.steady_age + 1, len(columns.variables), 3), np.int64)
    laws, end = [np.zeros(0)], 0
    for name, cell in table_places(template)[0].items():
        for age in range(len(places)):
            scope = template.repeat_scope(name, age)
            laws.append(_law(template, name, age, scope).ravel())
            law = end if len(laws[-1]) else _OWN_STATE
            places[age, columns.number[name]], end = (cell, cells(scope, template.sizes), law), end + len(laws[-1])
    return Weigher(places, np.concatenate(laws), columns.states)


def _law(template: Template, name: str, age: int, scope: Scope) -> Floats:
    if Node(name) in scope:
        return np.zeros(0)
    if isinstance(law := template.network.variables[name].law_at(age), Table):
        return spread(law.probabilities, (*law.parents, None), (*scope, None))
    return Constants(template.network).densities(Readings(scope, (name,), age))


@inline
def _log2_density(law: Pointer, reading: float) -> float:
    square = ((reading - law[0]) * law[1]) ** 2
    return float(law[2] - square if law[3] == 0.0 else law[2] + law[3] * np.log2(1.0 + square))


@inline
def _log2_soft(probabilities: Pointer, likelihoods: Log) -> float:
    """Likelihoods are scaled by the largest that counts, since they may be of any size."""
    top = total = 0.0
    for state in range(len(likelihoods)):
        top = max(top, likelihoods[state]["value"] if probabilities[state] else 0.0)
    for state in range(len(likelihoods)):
        total += likelihoods[state]["value"] / top * probabilities[state] if probabilities[state] else 0.0
    return float(np.log2(top) + np.log2(total)) if top else -math.inf


@inline
def _log2_weight(weigher: Weigher, log: Log, at: int, law: int, row: int) -> float:
    value, states = log[at]["value"], weigher.states[log[at]["column"]]
    if not states:
        return _log2_density(shift(pointer(weigher.laws), law + 4 * row), value)
    if law == _OWN_STATE:
        return float(np.log2(log[at + 1 + row]["value"] if value == SOFT else 1.0 * (value == row)))
    probabilities = shift(pointer(weigher.laws), law + states * row)
    if value == SOFT:
        return _log2_soft(probabilities, log[at + 1 : at + 1 + states])
    return float(np.log2(probabilities[int(value)]))


@inline
def weigh(weigher: Weigher, log: Log, age: int, tables: Pointer, lanes: int, blank: int) -> None:
    """Fills one lane of the tables, without the column `blank`.

    Whole parts of the logarithms are summed apart, so a wild one blurs no other.
    """
    places = weigher.places[min(age, len(weigher.places) - 1)]
    for place in places:
        for cell in range(place[_CELL], place[_CELL] + 2 * place[_ROWS]):
            tables[cell * lanes] = 0.0
    for at in range(len(log)):
        if log[at]["column"] == LIKELIHOOD or log[at]["stands"] or log[at]["column"] == blank:
            continue
        place = places[log[at]["column"]]
        for row in range(place[_ROWS]):
            power = max(_log2_weight(weigher, log, at, place[_LAW], row), ZERO)
            tables[(place[_CELL] + row) * lanes] += power - np.rint(power)
            tables[(place[_CELL] + place[_ROWS] + row) * lanes] += np.rint(power)
    for place in places:
        for cell in range(place[_CELL], place[_CELL] + place[_ROWS]):
            fraction, exponent = tables[cell * lanes], (cell + place[_ROWS]) * lanes
            tables[cell * lanes] = np.exp2(fraction - np.rint(fraction))
            tables[exponent] = max(tables[exponent] + np.rint(fraction), ZERO)


@entry
def weigh_into(weigher: Weigher, log: Log, age: int, tables: Floats) -> None:
    weigh(weigher, log, age, pointer(tables), 1, -1)
