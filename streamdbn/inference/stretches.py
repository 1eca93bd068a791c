"""Filters one long sequence as WIDE stretches side by side, where the model forgets its past.

Each stretch starts from a guess: the belief of a new entity that has seen only the slices just before it. The result
stands only if every guess equals, bit for bit, the belief with which the stretch before it ends. It is then the very
result of going slice by slice.
"""

import numpy as np

from streamdbn.arrays import Floats, Ints
from streamdbn.inference.readings import ADDRESS, ENTITY_STRIDE, SLICE_STRIDE
from streamdbn.inference.sweeps import NO_FAULT, TILE, Sweep, propagate
from streamdbn.native.lanes import WIDE
from streamdbn.tape.program import Pools, Program

# A guess may look back over this part of a stretch, which bounds the work that is lost on a model that does not forget.
_MOST_LEAD = 1 / 16


def filter_in_stretches(program: Program, sweep: Sweep, pools: Pools, entity: int) -> bool:
    """False if the entity has yet to be filtered the ordinary way, which also finds any fault in its readings."""
    _, slices, width = sweep.results.shape
    length = int(slices / (WIDE + _MOST_LEAD))
    head = slices - WIDE * length

    def carry(start: int, results: Floats, age: int = 0) -> Ints | None:
        """The bits of the last beliefs [cells, lanes], for lanes that begin `length` slices apart."""
        streams, lanes = sweep.streams.copy(), len(results)
        streams[:, ADDRESS] += entity * streams[:, ENTITY_STRIDE] + start * streams[:, SLICE_STRIDE]
        streams[:, ENTITY_STRIDE] = length * streams[:, SLICE_STRIDE]
        fault = propagate(program, sweep._replace(streams=streams, results=results, age=age), pools, 0, lanes, 1)
        cells = (pools.narrow if lanes == 1 else pools.wide).view(np.int64).reshape(-1, lanes)
        return cells[program.layout.next :][: program.layout.belief.width].copy() if fault[0] == NO_FAULT else None

    lead, shorter = max(TILE // 2, program.tapes.shape[1]), None
    while program.wide and lead <= head and head >= 2 * TILE:
        guesses = carry(head - lead, np.empty((WIDE, lead, width)))
        if guesses is not None and shorter is not None and np.array_equal(guesses, shorter):
            ends = carry(head, sweep.results[entity, head:].reshape(WIDE, length, width), age=head)
            first = carry(0, sweep.results[entity, None, :head])
            return ends is not None and first is not None and np.array_equal(np.c_[first, ends[:, :-1]], guesses)
        lead, shorter = 2 * lead, guesses
    return False
