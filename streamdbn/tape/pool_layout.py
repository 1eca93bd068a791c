"""Where things are in the pool of cells over which a tape runs."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from streamdbn.compiler.junction_tree import Scope, Sizes, cells
from streamdbn.compiler.template import Template
from streamdbn.tape.belief import BeliefLayout, belief_layout
from streamdbn.tape.evidence import Columns
from streamdbn.tape.operations import EVIDENCE
from streamdbn.tape.repeats import table_places


class Layout(NamedTuple):
    """Sizes, and then the first cell of each region, in the pool's order."""

    variables: int  # evidence is one cell for each variable, then each discrete variable's likelihoods
    evidence_width: int
    belief: BeliefLayout
    result_width: int  # the posteriors, then the log likelihood
    repeats: int  # the tables of repeated readings, straight after the evidence
    features: int  # their values in this slice
    prior: int  # the belief that comes in
    next: int  # the belief that is handed on
    filtered: int  # going back: this slice's belief from the forward pass
    later: int  # going back: this slice's belief given the later evidence too
    results: int
    end: int


def lay_out(template: Template, columns: Columns, queries: Sequence[Scope]) -> Layout:
    belief = belief_layout(template)
    result_width = 1 + sum(cells(query, template.sizes) for query in queries)
    widths = {
        "repeats": table_places(template)[1],
        "features": len(columns.features),
        "prior": belief.width,
        "next": belief.width,
        "filtered": belief.width,
        "later": belief.width,
        "results": result_width,
    }
    starts = {}
    end = EVIDENCE + columns.width
    for name, width in widths.items():
        starts[name] = end
        end += width
    return Layout(len(columns.variables), columns.width, belief, result_width, **starts, end=end)


def result_addresses(layout: Layout, queries: Sequence[Scope], sizes: Sizes) -> list[int]:
    """Where a tape leaves each of these posteriors."""
    return list(accumulate((cells(query, sizes) for query in queries), initial=layout.results))[:-1]
