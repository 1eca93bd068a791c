"""A plan as four tapes, so that one entity's long history can use every lane.

Only `CARRY`, and `REMEMBER` going forwards, need the slice that came just before. They run a slice at a time, and the
others run with one slice in each lane. The operations are those of the plan's single tape, so the bits are the same.
"""

from collections.abc import Container, Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from streamdbn.arrays import Ints
from streamdbn.compiler.plan import Plan
from streamdbn.compiler.terms import LinkageTable, Register, Term, in_order
from streamdbn.tape.lowering import SLICE_LIKELIHOOD, Lowering
from streamdbn.tape.operations import EVIDENCE, TOTAL_CELL, TOTAL_EXPONENT_CELL, ZERO_CELL, Tape
from streamdbn.tape.program import Program, link

# Stages use no cell twice, which pays only for a small model.
_MOST_CELLS = 16_384


class Stage(IntEnum):
    REMEMBER = 0  # the regimes' states and the features' values
    LIKELIHOODS = 1  # all that follows from the evidence alone, and going back from the forward pass
    CARRY = 2  # the new belief
    REPORT = 3  # the results


class Stages(NamedTuple):
    """Where a program has the tapes, and the cells that each stage hands to the next, from one pool to the other."""

    first_family: int  # 0 if the program has no stages
    readings: Ints  # those that are remembered
    remembered: Ints
    likelihoods: Ints
    carried: Ints


class StagedProgram(NamedTuple):
    program: Program
    forward: Stages
    backward: Stages


_NO_CELLS = np.zeros(0, np.int64)
NO_STAGES = Stages(0, _NO_CELLS, _NO_CELLS, _NO_CELLS, _NO_CELLS)


def link_with_stages(
    lowering: Lowering, families: Sequence[Sequence[Tape]], forward: Plan | None = None, backward: Plan | None = None
) -> StagedProgram:
    """Adds the stages of these steady plans to the families, if the model is small enough."""
    families = list(families)
    is_small = lowering.assembler.pool_cells <= _MOST_CELLS
    found = []
    for plan, register in [(forward, Register.PRIOR), (backward, Register.LATER)]:
        stages = NO_STAGES
        if plan and is_small:
            tapes, stages = _lower_in_stages(lowering, plan, register, first_family=len(families))
            families += [[tape] * len(families[0]) for tape in tapes]
        found.append(stages)
    return StagedProgram(link(lowering, families), *found)


def _lower_in_stages(
    lowering: Lowering, plan: Plan, register: Register, first_family: int
) -> tuple[list[Tape], Stages]:
    """`register` has the belief that is carried from slice to slice."""
    terms = list(in_order([*plan.belief, *plan.posteriors]))
    evidential: dict[Term, None] = {}
    for term in terms:
        is_belief = (isinstance(term, LinkageTable) and term.register is register) or term in plan.belief
        if not is_belief and all(each in evidential for each in term.inputs):
            evidential[term] = None
    incoming = [term for term in terms if isinstance(term, LinkageTable) and term.register is register]
    carried = dict.fromkeys(in_order([*plan.belief, *incoming], evidential))
    derived = [term for term in terms if term not in evidential and term not in carried]

    lowering.aim(plan)
    tapes = [lowering.assembler.finish(reuse=False)]
    for stage in (evidential, carried):
        lowering.lower(stage)
        tapes.append(lowering.assembler.finish(reuse=False))
    lowering.lower(derived)
    lowering.report(SLICE_LIKELIHOOD)
    tapes.append(lowering.assembler.finish(reuse=False))

    regimes = lowering.layout.belief.regimes
    held = lowering.layout.next + regimes.start + np.arange(regimes.width)
    columns = lowering.columns
    sources = {*columns.regimes, *(feature.source for feature in columns.features.values())}
    return tapes, Stages(
        first_family,
        readings=np.array(sorted(EVIDENCE + columns.number[name] for name in sources), np.int64),
        remembered=np.array([*held, *lowering.features.values()], np.int64),
        likelihoods=_cells_read(lowering, carried, evidential),
        carried=np.append(_cells_read(lowering, derived, carried), [TOTAL_CELL, TOTAL_EXPONENT_CELL]),
    )


def _cells_read(lowering: Lowering, readers: Iterable[Term], writers: Container[Term]) -> Ints:
    found: set[int] = set()
    for reader in readers:
        for term in reader.inputs:
            if term in writers and not term.constant:
                for view in lowering.views_read(reader, term):
                    first = view.buffer.address or 0
                    found.update(range(first, first + view.buffer.size))
    return np.array(sorted(found - {ZERO_CELL}), np.int64)
