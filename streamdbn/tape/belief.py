"""A belief: all that one slice hands on to the next, as a list of named parts that lie end to end in one row of floats.

| Part       | Holds                                           | Across a gap                   | In the descriptor |
|------------|-------------------------------------------------|--------------------------------|-------------------|
| `tables`   | Each linkage's cells: mantissas, then exponents | Advanced, by `inference.gaps`  | `linkages`        |
| `regimes`  | Each regime's state, in order of name           | Held, or read off the schedule | `variables`       |
| `features` | Each feature's memory, in order of name         | Unchanged                      | `variables`       |

`tracking.stored.checkpoints` has each part's codec.
"""

from collections.abc import Iterable
from typing import NamedTuple

from streamdbn.model.network import Feature
from streamdbn.tape.feature_operations import stages


class Part(NamedTuple):
    start: int
    width: int


class BeliefLayout(NamedTuple):
    tables: Part
    regimes: Part
    features: Part
    cells: int  # of the tables, and so how far a cell's exponent lies after its mantissa
    width: int


def lay_out_belief(cells: int, regimes: int, features: Iterable[Feature]) -> BeliefLayout:
    widths = {
        "tables": 2 * cells,
        "regimes": regimes,
        "features": sum(stage.memory for feature in features for stage in stages(feature)),
    }
    parts = {}
    end = 0
    for name, width in widths.items():
        parts[name] = Part(end, width)
        end += width
    return BeliefLayout(**parts, cells=cells, width=end)
