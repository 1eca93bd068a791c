"""Carries blocks of entities through whole sequences, forwards or backwards.

Readings and results pass through a tile of slices, so that memory is read and written in runs, not across entities.
"""

import math
from typing import NamedTuple

import numpy as np

from streamdbn.arrays import Floats, Ints
from streamdbn.inference.readings import ADDRESS, COLUMN, ENTITY_STRIDE, SCREENED, SLICE_STRIDE
from streamdbn.inference.viterbi import Trace, clamp_interface, trace_back
from streamdbn.native.extended import NEARLY_ZERO
from streamdbn.native.jit import entry, inline
from streamdbn.native.lanes import WIDE, Pointer, copy, floats_at, pointer, shift
from streamdbn.tape.evidence import Rules, plain_range, screen
from streamdbn.tape.operations import EVIDENCE
from streamdbn.tape.program import Pools, Program, lanes_for, run

TILE = 32
# Families of tapes. LAST is the backward tape for decoding a sequence's last slice.
FORWARD, BACKWARD, LAST = range(3)
# A lone entity's forward tape in stages is the last three families.
_WEIGH, _CARRY, _REPORT = -3, -2, -1
# A fault is (stream, entity, slice), with one of these in place of the stream unless a reading is bad.
NO_FAULT, IMPOSSIBLE = -1, -2

Fault = tuple[int, int, int]


class Sweep(NamedTuple):
    streams: Ints
    rules: Rules
    inputs: Floats  # [TILE * streams * lanes]
    outputs: Floats  # [TILE * results * lanes]
    history: Floats  # [slices * belief * lanes], or empty if there is no backward pass
    results: Floats  # [entities, slices, results]
    inward: Ints = np.zeros(0, np.int64)  # those of `Stages`; both are empty if there are none
    outward: Ints = np.zeros(0, np.int64)
    age: int = 0  # of the first slice; unless it is 0, the pool holds the belief that comes before


class _Block(NamedTuple):
    first: int  # entity
    size: int
    lanes: int


@inline
def _block(program: Program, first: int, end: int) -> _Block:
    lanes = lanes_for(program, end - first)
    return _Block(first, min(lanes, end - first), lanes)


@inline
def _load_tile(sweep: Sweep, block: _Block, start: int, end: int) -> Fault:
    step = len(sweep.streams) * block.lanes
    for s in range(len(sweep.streams)):
        stream = sweep.streams[s]
        column, screened, stride = stream[COLUMN], stream[SCREENED], stream[SLICE_STRIDE] // 8
        low, high = plain_range(sweep.rules, column) if screened else (0.0, 0.0)
        for lane in range(block.size):
            source = floats_at(stream[ADDRESS] + (block.first + lane) * stream[ENTITY_STRIDE])
            target = shift(pointer(sweep.inputs), s * block.lanes + lane)
            for t in range(start, end):
                value = source[t * stride]
                if screened and not low <= value <= high:
                    value = screen(sweep.rules, column, value)
                    if value == math.inf:
                        return s, block.first + lane, t
                target[(t - start) * step] = value
    return NO_FAULT, 0, 0


@inline
def _enter_evidence(sweep: Sweep, cells: Pointer, lanes: int, in_tile: int) -> None:
    source = shift(pointer(sweep.inputs), in_tile * len(sweep.streams) * lanes)
    for s in range(len(sweep.streams)):
        copy(shift(source, s * lanes), shift(cells, (EVIDENCE + sweep.streams[s, COLUMN]) * lanes), lanes)


@inline
def _store_tile(sweep: Sweep, block: _Block, start: int, end: int, columns: int) -> Fault:
    _, slices, width = sweep.results.shape
    for lane in range(block.size):
        source = shift(pointer(sweep.outputs), lane)
        target = shift(pointer(sweep.results), ((block.first + lane) * slices + start) * width)
        for t in range(start, end):
            for k in range(columns):
                target[k] = source[k * block.lanes]
            if target[width - 1] < NEARLY_ZERO:
                return IMPOSSIBLE, block.first + lane, t
            source, target = shift(source, width * block.lanes), shift(target, width)
    return NO_FAULT, 0, 0


@inline
def _in_stages(program: Program, sweep: Sweep, pools: Pools, start: int, first: int, count: int) -> None:
    """Up to WIDE steady slices of one entity, from the place `first` in the tile that begins at `start`."""
    layout, narrow, wide, streams = program.layout, pointer(pools.narrow), pointer(pools.wide), len(sweep.streams)
    belief, inputs, outputs = layout.belief.width, pointer(sweep.inputs), pointer(sweep.outputs)
    inward, outward = pointer(sweep.inward), pointer(sweep.outward)
    for s in range(streams):
        for lane in range(count):
            wide[(EVIDENCE + sweep.streams[s, COLUMN]) * WIDE + lane] = inputs[(first + lane) * streams + s]
    run(program, _WEIGH, start, pools.wide, WIDE)
    for lane in range(count):
        for k in range(len(sweep.inward)):
            narrow[inward[k]] = wide[inward[k] * WIDE + lane]
        # Cell by cell, as they were stored: a wider load would wait for the stores to reach the cache.
        for k in range(layout.belief.cells):
            narrow[layout.prior + k] = narrow[layout.next + k]
            narrow[layout.prior + layout.belief.cells + k] = narrow[layout.next + layout.belief.cells + k]
        run(program, _CARRY, start, pools.narrow, 1)
        for k in range(len(sweep.outward)):
            wide[outward[k] * WIDE + lane] = narrow[outward[k]]
        if len(sweep.history):
            copy(shift(narrow, layout.next), shift(pointer(sweep.history), (start + first + lane) * belief), belief)
    run(program, _REPORT, start, pools.wide, WIDE)
    for k in range(layout.result_width):
        for lane in range(count):
            outputs[(first + lane) * layout.result_width + k] = wide[(layout.results + k) * WIDE + lane]


@inline
def _pass(program: Program, sweep: Sweep, pools: Pools, block: _Block, backward: bool) -> Fault:
    pool = pools.narrow if block.lanes == 1 else pools.wide
    layout, lanes, cells, history = program.layout, block.lanes, pointer(pool), pointer(sweep.history)
    belief, results, slices = layout.belief.width * lanes, layout.result_width * lanes, sweep.results.shape[1]
    prior, handed_on = shift(cells, layout.prior * lanes), shift(cells, layout.next * lanes)
    for done in range(0, slices, TILE):
        start, end = (max(slices - done - TILE, 0), slices - done) if backward else (done, min(done + TILE, slices))
        fault = _load_tile(sweep, block, start, end)
        if fault[0] != NO_FAULT:
            return fault
        staged = block.lanes == 1 and len(sweep.outward) > 0 and start >= program.tapes.shape[1] and not backward
        for first in range(0, end - start if staged else 0, WIDE):
            _in_stages(program, sweep, pools, start, first, min(WIDE, end - start - first))
        for k in range(0 if staged else end - start):
            t = end - 1 - k if backward else start + k
            _enter_evidence(sweep, cells, lanes, t - start)
            if backward:
                copy(handed_on, shift(cells, layout.later * lanes), belief)
                copy(shift(history, t * belief), shift(cells, layout.filtered * lanes), belief)
            copy(shift(history, max(t - 1, 0) * belief) if backward else handed_on, prior, belief)
            run(program, BACKWARD if backward else FORWARD, sweep.age + t, pool, lanes)
            if len(sweep.history) and not backward:
                copy(handed_on, shift(history, t * belief), belief)
            copy(shift(cells, layout.results * lanes), shift(pointer(sweep.outputs), (t - start) * results), results)
        # The backward pass leaves the log likelihoods as the forward pass wrote them.
        fault = _store_tile(sweep, block, start, end, layout.result_width - backward)
        if fault[0] != NO_FAULT:
            return fault
    return NO_FAULT, 0, 0


@entry
def propagate(program: Program, sweep: Sweep, pools: Pools, first: int, end: int, passes: int) -> Fault:
    """Filters the entities from `first` to `end`, and with a second pass smooths them."""
    while first < end:
        block = _block(program, first, end)
        for direction in range(passes):
            fault = _pass(program, sweep, pools, block, direction == BACKWARD)
            if fault[0] != NO_FAULT:
                return fault
        first += block.size
    return NO_FAULT, 0, 0


@entry
def decode(program: Program, sweep: Sweep, pools: Pools, first: int, end: int, trace: Trace) -> None:
    """The backward pass of Viterbi, for the one block that `propagate` has just carried forward."""
    block, layout, slices = _block(program, first, end), program.layout, sweep.results.shape[1]
    pool, belief = pools.narrow if block.lanes == 1 else pools.wide, layout.belief.width * block.lanes
    for t in range(slices - 1, -1, -1):
        family = LAST if t == slices - 1 else BACKWARD
        if family == LAST or t % TILE == TILE - 1:
            _load_tile(sweep, block, t - t % TILE, t + 1)
        _enter_evidence(sweep, pointer(pool), block.lanes, t % TILE)
        copy(
            shift(pointer(sweep.history), max(t - 1, 0) * belief),
            shift(pointer(pool), layout.prior * block.lanes),
            belief,
        )
        for lane in range(block.size if family == BACKWARD else 0):
            clamp_interface(layout, trace, shift(pointer(pool), lane), block.lanes, first + lane, t)
        run(program, family, t, pool, block.lanes)
        for lane in range(block.size):
            trace_back(program, trace, shift(pointer(pool), lane), block.lanes, first + lane, t, family == LAST)
            if family == LAST:
                # The forward tape also maximised over any tables advanced from the slice that never comes.
                sweep.results[first + lane, t, -1] = pool[(layout.end - 1) * block.lanes + lane]
