"""Carries blocks of entities through whole sequences, forwards or backwards.

Readings and results pass through a tile of slices, so that memory is read and written in runs, not across entities.
"""

import math
from enum import IntEnum
from typing import NamedTuple

from streamdbn.arrays import Floats, Ints, Records
from streamdbn.inference.viterbi import Trace, clamp_interface, trace_back
from streamdbn.native.extended import NEARLY_ZERO
from streamdbn.native.jit import entry, inline
from streamdbn.native.lanes import WIDE, Pointer, copy, floats_at, pointer, prefetch, shift
from streamdbn.tape.evidence import Rules, plain_range, screen
from streamdbn.tape.operations import EVIDENCE
from streamdbn.tape.program import Pools, Program, lanes_for, run
from streamdbn.tape.stages import Stage, Stages

TILE = 32
_FLOATS_IN_CACHE_LINE = 8


class TapeFamily(IntEnum):
    FORWARD = 0
    BACKWARD = 1
    LAST = 2  # the backward tape for decoding a sequence's last slice


class FaultKind(IntEnum):
    NONE = 0
    BAD_READING = 1
    IMPOSSIBLE = 2


class Fault(NamedTuple):
    kind: FaultKind
    entity: int
    slice: int
    stream: int  # of a bad reading


class Sweep(NamedTuple):
    """The arrays of one call to an Engine."""

    streams: Records  # of `readings.STREAM`
    rules: Rules
    inputs: Floats  # [TILE * streams * lanes]
    outputs: Floats  # [TILE * results * lanes]
    history: Floats  # [slices * belief * lanes], or empty if there is no backward pass
    results: Floats  # [entities, slices, results]
    stages: Stages
    approximate: Floats  # [entities]: 1 where a Gaussian block has been inexact


class _Block(NamedTuple):
    first: int  # entity
    size: int
    lanes: int


@inline
def _no_fault() -> Fault:
    return Fault(FaultKind.NONE, 0, 0, 0)


@inline
def _block(program: Program, first: int, end: int) -> _Block:
    lanes = lanes_for(program, end - first)
    return _Block(first, min(lanes, end - first), lanes)


@inline
def _load_tile(sweep: Sweep, block: _Block, start: int, end: int) -> Fault:
    step = len(sweep.streams) * block.lanes
    for s in range(len(sweep.streams)):
        stream = sweep.streams[s]
        column = stream.column
        screened = stream.screened
        stride = stream.slice_stride // 8
        low, high = plain_range(sweep.rules, column) if screened else (0.0, 0.0)
        for lane in range(block.size):
            source = floats_at(stream.address + (block.first + lane) * stream.entity_stride)
            target = shift(pointer(sweep.inputs), s * block.lanes + lane)
            # So many runs are read in turn that the processor does not foresee the next tile's by itself.
            for t in range(end, end + TILE, _FLOATS_IN_CACHE_LINE):
                prefetch(shift(source, t * stride))
            for t in range(start, end):
                value = source[t * stride]
                if screened and not low <= value <= high:
                    value = screen(sweep.rules, column, value)
                    if value == math.inf:
                        return Fault(FaultKind.BAD_READING, block.first + lane, t, s)
                target[(t - start) * step] = value
    return _no_fault()


@inline
def _enter_evidence(sweep: Sweep, cells: Pointer, lanes: int, in_tile: int) -> None:
    source = shift(pointer(sweep.inputs), in_tile * len(sweep.streams) * lanes)
    for s in range(len(sweep.streams)):
        copy(shift(source, s * lanes), shift(cells, (EVIDENCE + sweep.streams[s].column) * lanes), lanes)


@inline
def _store_tile(sweep: Sweep, block: _Block, start: int, end: int, columns: int) -> Fault:
    _, slices, width = sweep.results.shape
    for lane in range(block.size):
        source = shift(pointer(sweep.outputs), lane)
        target = shift(pointer(sweep.results), ((block.first + lane) * slices + start) * width)
        for k in range(TILE * width, 2 * TILE * width, _FLOATS_IN_CACHE_LINE):
            prefetch(shift(target, k))
        for t in range(start, end):
            for k in range(columns):
                target[k] = source[k * block.lanes]
            if target[width - 1] < NEARLY_ZERO:
                return Fault(FaultKind.IMPOSSIBLE, block.first + lane, t, 0)
            source = shift(source, width * block.lanes)
            target = shift(target, width)
    return _no_fault()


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
def _remember(program: Program, sweep: Sweep, pools: Pools, t: int, in_tile: int, count: int) -> None:
    """Takes the parts of the belief that follow its tables through so many slices."""
    layout = program.layout
    narrow = pointer(pools.narrow)
    first = layout.belief.tables.width
    width = layout.belief.width - first
    handed_on = shift(narrow, layout.next + first)
    for lane in range(count):
        _enter_evidence(sweep, narrow, 1, in_tile + lane)
        copy(handed_on, shift(narrow, layout.prior + first), width)
        run(program, sweep.stages.first_family + Stage.REMEMBER.value, t, pools.narrow, 1)
        _to_lane(sweep.stages.remembered, narrow, pointer(pools.wide), lane)
        if len(sweep.history):
            copy(handed_on, shift(pointer(sweep.history), (t + lane) * layout.belief.width + first), width)


@inline
def _carry(program: Program, sweep: Sweep, pools: Pools, t: int, count: int) -> None:
    """Takes the belief's tables through so many slices."""
    layout = program.layout
    narrow = pointer(pools.narrow)
    wide = pointer(pools.wide)
    for lane in range(count):
        _from_lane(sweep.stages.likelihoods, narrow, wide, lane)
        # Cell by cell, as they were stored: a wider load would wait for the stores to reach the cache.
        for k in range(layout.belief.cells):
            narrow[layout.prior + k] = narrow[layout.next + k]
            narrow[layout.prior + layout.belief.cells + k] = narrow[layout.next + layout.belief.cells + k]
        run(program, sweep.stages.first_family + Stage.CARRY.value, t, pools.narrow, 1)
        _to_lane(sweep.stages.carried, narrow, wide, lane)
        if len(sweep.history):
            kept = shift(pointer(sweep.history), (t + lane) * layout.belief.width)
            copy(shift(narrow, layout.next), kept, layout.belief.tables.width)


@inline
def _in_stages(program: Program, sweep: Sweep, pools: Pools, t: int, in_tile: int, count: int) -> None:
    """Up to WIDE steady slices of one entity, from the slice `t` on."""
    layout = program.layout
    wide = pointer(pools.wide)
    streams = len(sweep.streams)
    inputs = shift(pointer(sweep.inputs), in_tile * streams)
    outputs = shift(pointer(sweep.outputs), in_tile * layout.result_width)
    for s in range(streams):
        lanes = shift(wide, (EVIDENCE + sweep.streams[s].column) * WIDE)
        for lane in range(count):
            lanes[lane] = inputs[lane * streams + s]
    if len(sweep.stages.remembered):
        _remember(program, sweep, pools, t, in_tile, count)
    run(program, sweep.stages.first_family + Stage.LIKELIHOODS.value, t, pools.wide, WIDE)
    _carry(program, sweep, pools, t, count)
    run(program, sweep.stages.first_family + Stage.REPORT.value, t, pools.wide, WIDE)
    for k in range(layout.result_width):
        for lane in range(count):
            outputs[lane * layout.result_width + k] = wide[(layout.results + k) * WIDE + lane]


@inline
def _keep_results(program: Program, sweep: Sweep, cells: Pointer, lanes: int, in_tile: int) -> None:
    width = program.layout.result_width * lanes
    copy(shift(cells, program.layout.results * lanes), shift(pointer(sweep.outputs), in_tile * width), width)


@inline
def _forward_tile(program: Program, sweep: Sweep, pool: Floats, lanes: int, start: int, end: int) -> None:
    layout = program.layout
    cells = pointer(pool)
    belief = layout.belief.width * lanes
    handed_on = shift(cells, layout.next * lanes)
    for t in range(start, end):
        _enter_evidence(sweep, cells, lanes, t - start)
        copy(handed_on, shift(cells, layout.prior * lanes), belief)
        run(program, TapeFamily.FORWARD.value, t, pool, lanes)
        if len(sweep.history):
            copy(handed_on, shift(pointer(sweep.history), t * belief), belief)
        _keep_results(program, sweep, cells, lanes, t - start)


@inline
def _backward_tile(program: Program, sweep: Sweep, pool: Floats, lanes: int, start: int, end: int) -> None:
    layout = program.layout
    cells = pointer(pool)
    history = pointer(sweep.history)
    belief = layout.belief.width * lanes
    for t in range(end - 1, start - 1, -1):
        _enter_evidence(sweep, cells, lanes, t - start)
        copy(shift(cells, layout.next * lanes), shift(cells, layout.later * lanes), belief)
        copy(shift(history, t * belief), shift(cells, layout.filtered * lanes), belief)
        copy(shift(history, max(t - 1, 0) * belief), shift(cells, layout.prior * lanes), belief)
        run(program, TapeFamily.BACKWARD.value, t, pool, lanes)
        _keep_results(program, sweep, cells, lanes, t - start)


@inline
def _pass(program: Program, sweep: Sweep, pools: Pools, block: _Block, backward: bool) -> Fault:
    pool = pools.narrow if block.lanes == 1 else pools.wide
    slices = sweep.results.shape[1]
    staged = block.lanes == 1 and sweep.stages.first_family > 0
    # The backward pass leaves the log likelihoods as the forward pass wrote them.
    columns = program.layout.result_width - 1 if backward else program.layout.result_width
    for done in range(0, slices, TILE):
        size = min(TILE, slices - done)
        start = slices - done - size if backward else done
        end = start + size
        fault = _load_tile(sweep, block, start, end)
        if fault.kind != FaultKind.NONE:
            return fault
        steady = start >= program.tapes.shape[1]
        if backward:
            _backward_tile(program, sweep, pool, block.lanes, start, end)
        elif staged and steady:
            for t in range(start, end, WIDE):
                _in_stages(program, sweep, pools, t, t - start, min(WIDE, end - t))
        else:
            _forward_tile(program, sweep, pool, block.lanes, start, end)
        fault = _store_tile(sweep, block, start, end, columns)
        if fault.kind != FaultKind.NONE:
            return fault
    return _no_fault()


@inline
def _note_approximate(program: Program, sweep: Sweep, pools: Pools, block: _Block) -> None:
    flag = program.layout.belief.approximate
    if flag.width and sweep.results.shape[1]:
        pool = pools.narrow if block.lanes == 1 else pools.wide
        for lane in range(block.size):
            if pool[(program.layout.next + flag.start) * block.lanes + lane]:
                sweep.approximate[block.first + lane] = 1.0


@entry
def propagate(program: Program, sweep: Sweep, pools: Pools, first: int, end: int, passes: int) -> Fault:
    """Filters the entities from `first` to `end`, and with a second pass smooths them."""
    while first < end:
        block = _block(program, first, end)
        for done in range(passes):
            fault = _pass(program, sweep, pools, block, done > 0)
            if fault.kind != FaultKind.NONE:
                return fault
            _note_approximate(program, sweep, pools, block)
        first += block.size
    return _no_fault()


@entry
def decode(program: Program, sweep: Sweep, pools: Pools, first: int, end: int, trace: Trace) -> None:
    """The backward pass of Viterbi, for the one block that `propagate` has just carried forward."""
    block = _block(program, first, end)
    layout = program.layout
    slices = sweep.results.shape[1]
    pool = pools.narrow if block.lanes == 1 else pools.wide
    cells = pointer(pool)
    belief = layout.belief.width * block.lanes
    for t in range(slices - 1, -1, -1):
        last = t == slices - 1
        if last or t % TILE == TILE - 1:
            _load_tile(sweep, block, t - t % TILE, t + 1)
        _enter_evidence(sweep, cells, block.lanes, t % TILE)
        copy(shift(pointer(sweep.history), max(t - 1, 0) * belief), shift(cells, layout.prior * block.lanes), belief)
        if not last:
            for lane in range(block.size):
                clamp_interface(layout, trace, shift(cells, lane), block.lanes, first + lane, t)
        run(program, TapeFamily.LAST.value if last else TapeFamily.BACKWARD.value, t, pool, block.lanes)
        for lane in range(block.size):
            trace_back(program, trace, shift(cells, lane), block.lanes, first + lane, t, last)
            if last:
                # The forward tape also maximised over any tables advanced from the slice that never comes.
                sweep.results[first + lane, t, -1] = pool[(layout.end - 1) * block.lanes + lane]
