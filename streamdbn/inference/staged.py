"""Takes one entity through up to WIDE steady slices at once, with the tapes of `tape.stages`.

The slices' evidence is in the wide pool, one in each lane, and their results are left there. The belief that is handed
on is in the narrow pool, as it is after any other slice. `history` is [slices * belief], or empty to keep none.
"""

from streamdbn.arrays import Floats, Ints
from streamdbn.native.jit import inline
from streamdbn.native.lanes import WIDE, Pointer, copy, pointer, shift
from streamdbn.native.transposing import transpose
from streamdbn.tape.program import Pools, Program, run
from streamdbn.tape.stages import Stage, Stages


@inline
def _to_lane(cells: Ints, narrow: Pointer, wide: Pointer, lane: int) -> None:
    listed = pointer(cells)
    for k in range(len(cells)):
        wide[listed[k] * WIDE + lane] = narrow[listed[k]]


@inline
def _from_lane(cells: Ints, narrow: Pointer, wide: Pointer, lane: int) -> None:
    listed = pointer(cells)
    for k in range(len(cells)):
        narrow[listed[k]] = wide[listed[k] * WIDE + lane]


@inline
def _remember(program: Program, stages: Stages, pools: Pools, history: Floats, t: int, count: int) -> None:
    """Takes the parts of the belief that follow its tables through so many slices."""
    layout = program.layout
    narrow = pointer(pools.narrow)
    wide = pointer(pools.wide)
    first = layout.belief.tables.width
    width = layout.belief.width - first
    handed_on = shift(narrow, layout.next + first)
    for lane in range(count):
        _from_lane(stages.readings, narrow, wide, lane)
        copy(handed_on, shift(narrow, layout.prior + first), width)
        run(program, stages.first_family + Stage.REMEMBER.value, t, pools.narrow, 1)
        _to_lane(stages.remembered, narrow, wide, lane)
        if len(history):
            copy(handed_on, shift(pointer(history), (t + lane) * layout.belief.width + first), width)


@inline
def _carry(program: Program, stages: Stages, pools: Pools, t: int, lane: int, register: int) -> None:
    """Takes the belief's tables through one slice, whose tape reads them from `register`."""
    layout = program.layout
    narrow = pointer(pools.narrow)
    wide = pointer(pools.wide)
    _from_lane(stages.likelihoods, narrow, wide, lane)
    # Cell by cell, as they were stored: a wider load would wait for the stores to reach the cache.
    for k in range(layout.belief.cells):
        narrow[register + k] = narrow[layout.next + k]
        narrow[register + layout.belief.cells + k] = narrow[layout.next + layout.belief.cells + k]
    run(program, stages.first_family + Stage.CARRY.value, t, pools.narrow, 1)
    _to_lane(stages.carried, narrow, wide, lane)


@inline
def forward_in_stages(program: Program, stages: Stages, pools: Pools, history: Floats, t: int, count: int) -> None:
    layout = program.layout
    handed_on = shift(pointer(pools.narrow), layout.next)
    if len(stages.remembered):
        _remember(program, stages, pools, history, t, count)
    run(program, stages.first_family + Stage.LIKELIHOODS.value, t, pools.wide, WIDE)
    for lane in range(count):
        _carry(program, stages, pools, t, lane, layout.prior)
        if len(history):
            copy(handed_on, shift(pointer(history), (t + lane) * layout.belief.width), layout.belief.tables.width)
    run(program, stages.first_family + Stage.REPORT.value, t, pools.wide, WIDE)


@inline
def recall(program: Program, pools: Pools, history: Floats, t: int, count: int, register: int) -> None:
    """Puts the beliefs after so many slices, from the slice `t` on, in the lanes of a register."""
    width = program.layout.belief.width
    beliefs = shift(pointer(history), t * width)
    transpose(beliefs, width, 1, count, width, shift(pointer(pools.wide), register * WIDE), WIDE)


@inline
def backward_in_stages(program: Program, stages: Stages, pools: Pools, history: Floats, t: int, count: int) -> None:
    """The history has what each slice remembered, so that stage too has a slice in each lane."""
    layout = program.layout
    recall(program, pools, history, t - 1, count, layout.prior)
    recall(program, pools, history, t, count, layout.filtered)
    run(program, stages.first_family + Stage.REMEMBER.value, t, pools.wide, WIDE)
    run(program, stages.first_family + Stage.LIKELIHOODS.value, t, pools.wide, WIDE)
    for lane in range(count - 1, -1, -1):
        _carry(program, stages, pools, t, lane, layout.later)
    run(program, stages.first_family + Stage.REPORT.value, t, pools.wide, WIDE)
