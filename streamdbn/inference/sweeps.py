"""Carries blocks of entities through whole sequences, forwards or backwards.

Readings and results pass through a tile of slices, so that memory is read and written in runs, not across entities.
"""

import math
from enum import IntEnum
from typing import NamedTuple

from streamdbn.arrays import Floats, Records
from streamdbn.inference.pieces import Seams, note_seams
from streamdbn.inference.staged import backward_in_stages, forward_in_stages, recall
from streamdbn.inference.viterbi import Trace, TracedBlock, trace_back
from streamdbn.native.extended import NEARLY_ZERO
from streamdbn.native.jit import entry, inline
from streamdbn.native.lanes import WIDE, Pointer, as_wide, copy, floats_at, pointer, prefetch, shift
from streamdbn.native.transposing import transpose
from streamdbn.tape.evidence import Rules, plain_range, screen
from streamdbn.tape.operations import EVIDENCE
from streamdbn.tape.program import Pools, Program, lanes_for, run
from streamdbn.tape.stages import Stages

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
    inputs: Floats  # [streams * TILE * lanes]
    outputs: Floats  # [TILE * results * lanes]
    history: Floats  # [slices * belief * lanes], or empty if there is no backward pass
    results: Floats  # [entities, slices, results]
    forward_stages: Stages
    backward_stages: Stages
    seams: Seams  # if the entities are the pieces of one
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
def _copy_cells(source: Pointer, first: int, target: Pointer, place: int, cells: int, lanes: int) -> None:
    if lanes == WIDE:
        copy(shift(as_wide(source), first), shift(as_wide(target), place), cells)
    else:
        copy(shift(source, first), shift(target, place), cells)


@inline
def _prefetch_rows(first: Pointer, row_stride: int, column_stride: int, rows: int, columns: int) -> None:
    """So many rows are read in turn that the processor does not foresee the next tile's by itself."""
    for row in range(rows):
        for column in range(0, columns, _FLOATS_IN_CACHE_LINE):
            prefetch(shift(first, row * row_stride + column * column_stride))


@inline
def _any_outside(values: Pointer, count: int, low: float, high: float) -> bool:
    """It has no branch, so that it compiles to vectors. NaN is not outside."""
    found = False
    for k in range(count):
        found |= (values[k] < low) | (values[k] > high)
    return found


@inline
def _load_tile(sweep: Sweep, block: _Block, start: int, end: int) -> Fault:
    slices = end - start
    for s in range(len(sweep.streams)):
        stream = sweep.streams[s]
        source = floats_at(stream.address + block.first * stream.entity_stride + start * stream.slice_stride)
        entity_stride = stream.entity_stride // 8
        slice_stride = stream.slice_stride // 8
        tile = shift(pointer(sweep.inputs), s * TILE * block.lanes)
        _prefetch_rows(shift(source, slices * slice_stride), entity_stride, slice_stride, block.size, TILE)
        transpose(source, entity_stride, slice_stride, block.size, slices, tile, block.lanes)
        low, high = plain_range(sweep.rules, stream.column)
        if stream.screened and _any_outside(tile, slices * block.lanes, low, high):
            for lane in range(block.size):
                for t in range(slices):
                    value = screen(sweep.rules, stream.column, tile[t * block.lanes + lane])
                    if value == math.inf:
                        return Fault(FaultKind.BAD_READING, block.first + lane, start + t, s)
                    tile[t * block.lanes + lane] = value
    return _no_fault()


@inline
def _enter_evidence(sweep: Sweep, cells: Pointer, lanes: int, in_tile: int) -> None:
    for s in range(len(sweep.streams)):
        _copy_cells(pointer(sweep.inputs), s * TILE + in_tile, cells, EVIDENCE + sweep.streams[s].column, 1, lanes)


@inline
def _enter_slices(sweep: Sweep, wide: Pointer, in_tile: int, count: int) -> None:
    """So many of one entity's, one in each lane."""
    for s in range(len(sweep.streams)):
        readings = shift(pointer(sweep.inputs), s * TILE + in_tile)
        copy(readings, shift(wide, (EVIDENCE + sweep.streams[s].column) * WIDE), count)


@inline
def _store_tile(sweep: Sweep, block: _Block, start: int, end: int, backward: bool) -> Fault:
    _, slices, width = sweep.results.shape
    outputs = pointer(sweep.outputs)
    log_likelihoods = shift(outputs, (width - 1) * block.lanes)
    step = width * block.lanes
    target = shift(pointer(sweep.results), (block.first * slices + start) * width)
    if backward:
        # The log likelihoods stay as the forward pass wrote them.
        transpose(shift(target, width - 1), slices * width, width, block.size, end - start, log_likelihoods, step)
    _prefetch_rows(shift(target, TILE * width), slices * width, 1, block.size, TILE * width)
    transpose(outputs, block.lanes, 1, (end - start) * width, block.size, target, slices * width)
    for lane in range(block.size):
        for t in range(end - start):
            if log_likelihoods[t * step + lane] < NEARLY_ZERO:
                return Fault(FaultKind.IMPOSSIBLE, block.first + lane, start + t, 0)
    return _no_fault()


@inline
def _in_stages(program: Program, sweep: Sweep, pools: Pools, t: int, in_tile: int, count: int, backward: bool) -> None:
    """Up to WIDE steady slices of one entity, from the slice `t` on."""
    layout = program.layout
    wide = pointer(pools.wide)
    outputs = shift(pointer(sweep.outputs), in_tile * layout.result_width)
    _enter_slices(sweep, wide, in_tile, count)
    if backward:
        backward_in_stages(program, sweep.backward_stages, pools, sweep.history, t, count)
    else:
        forward_in_stages(program, sweep.forward_stages, pools, sweep.history, t, count)
    for k in range(layout.result_width):
        for lane in range(count):
            outputs[lane * layout.result_width + k] = wide[(layout.results + k) * WIDE + lane]


@inline
def _tile_in_stages(program: Program, sweep: Sweep, pools: Pools, start: int, end: int, backward: bool) -> None:
    slices = end - start
    for done in range(0, slices, WIDE):
        count = min(WIDE, slices - done)
        in_tile = slices - done - count if backward else done
        _in_stages(program, sweep, pools, start + in_tile, in_tile, count, backward)


@inline
def _keep_results(program: Program, sweep: Sweep, cells: Pointer, lanes: int, in_tile: int) -> None:
    width = program.layout.result_width
    _copy_cells(cells, program.layout.results, pointer(sweep.outputs), in_tile * width, width, lanes)


@inline
def _forward_tile(program: Program, sweep: Sweep, pool: Floats, lanes: int, start: int, end: int) -> None:
    layout = program.layout
    cells = pointer(pool)
    belief = layout.belief.width
    for t in range(start, end):
        _enter_evidence(sweep, cells, lanes, t - start)
        _copy_cells(cells, layout.next, cells, layout.prior, belief, lanes)
        run(program, TapeFamily.FORWARD.value, t, pool, lanes)
        note_seams(sweep.seams, t, shift(cells, layout.next * lanes), False)
        if len(sweep.history):
            _copy_cells(cells, layout.next, pointer(sweep.history), t * belief, belief, lanes)
        _keep_results(program, sweep, cells, lanes, t - start)


@inline
def _backward_tile(program: Program, sweep: Sweep, pool: Floats, lanes: int, start: int, end: int) -> None:
    layout = program.layout
    cells = pointer(pool)
    history = pointer(sweep.history)
    belief = layout.belief.width
    for t in range(end - 1, start - 1, -1):
        _enter_evidence(sweep, cells, lanes, t - start)
        _copy_cells(cells, layout.next, cells, layout.later, belief, lanes)
        _copy_cells(history, t * belief, cells, layout.filtered, belief, lanes)
        _copy_cells(history, max(t - 1, 0) * belief, cells, layout.prior, belief, lanes)
        run(program, TapeFamily.BACKWARD.value, t, pool, lanes)
        note_seams(sweep.seams, t, shift(cells, layout.next * lanes), True)
        _keep_results(program, sweep, cells, lanes, t - start)


@inline
def _pass(program: Program, sweep: Sweep, pools: Pools, block: _Block, backward: bool) -> Fault:
    pool = pools.narrow if block.lanes == 1 else pools.wide
    slices = sweep.results.shape[1]
    stages = sweep.backward_stages if backward else sweep.forward_stages
    staged = block.lanes == 1 and stages.first_family > 0
    for done in range(0, slices, TILE):
        size = min(TILE, slices - done)
        start = slices - done - size if backward else done
        end = start + size
        fault = _load_tile(sweep, block, start, end)
        if fault.kind != FaultKind.NONE:
            return fault
        steady = start >= program.tapes.shape[1]
        if staged and steady:
            _tile_in_stages(program, sweep, pools, start, end, backward)
        elif backward:
            _backward_tile(program, sweep, pool, block.lanes, start, end)
        else:
            _forward_tile(program, sweep, pool, block.lanes, start, end)
        fault = _store_tile(sweep, block, start, end, backward)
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


@inline
def _decode_tile(
    program: Program, sweep: Sweep, trace: Trace, pool: Floats, block: _Block, start: int, end: int
) -> None:
    layout = program.layout
    cells = pointer(pool)
    belief = layout.belief.width
    traced = TracedBlock(cells, block.lanes, block.size, pointer(trace.paths[block.first]))
    for t in range(end - 1, start - 1, -1):
        last = t == sweep.results.shape[1] - 1
        _enter_evidence(sweep, cells, block.lanes, t - start)
        _copy_cells(pointer(sweep.history), max(t - 1, 0) * belief, cells, layout.prior, belief, block.lanes)
        run(program, TapeFamily.LAST.value if last else TapeFamily.BACKWARD.value, t, pool, block.lanes)
        trace_back(program, trace, traced, t, last)
        if last:
            # The forward tape also maximised over any tables advanced from the slice that never comes.
            for lane in range(block.size):
                sweep.results[block.first + lane, t, -1] = pool[(layout.end - 1) * block.lanes + lane]


@inline
def _decode_tile_across(program: Program, sweep: Sweep, trace: Trace, pools: Pools, entity: int, start: int) -> None:
    """A whole tile of one entity's middle slices. Their tapes need nothing from each other, so each takes a lane."""
    wide = pointer(pools.wide)
    paths = pointer(trace.paths[entity])
    for in_tile in range(TILE - WIDE, -1, -WIDE):
        t = start + in_tile
        _enter_slices(sweep, wide, in_tile, WIDE)
        recall(program, pools, sweep.history, t - 1, WIDE, program.layout.prior)
        run(program, TapeFamily.BACKWARD.value, t, pools.wide, WIDE)
        for lane in range(WIDE - 1, -1, -1):
            trace_back(program, trace, TracedBlock(shift(wide, lane), WIDE, 1, paths), t + lane, False)


@entry
def decode(program: Program, sweep: Sweep, pools: Pools, first: int, end: int, trace: Trace) -> None:
    """The backward pass of Viterbi, for the one block that `propagate` has just carried forward."""
    block = _block(program, first, end)
    pool = pools.narrow if block.lanes == 1 else pools.wide
    slices = sweep.results.shape[1]
    staged = block.lanes == 1 and sweep.forward_stages.first_family > 0
    for tile_end in range(slices, 0, -TILE):
        start = max(0, tile_end - TILE)
        _load_tile(sweep, block, start, tile_end)
        if staged and start >= program.tapes.shape[1] and tile_end < slices:
            _decode_tile_across(program, sweep, trace, pools, first, start)
        else:
            _decode_tile(program, sweep, trace, pool, block, start, tile_end)
