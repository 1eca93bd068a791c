"""A forward plan as four tapes, so that one entity's long history can use every lane.

Only `REMEMBER` and `CARRY` need the slice before. They run a slice at a time, and the other two run with one slice in
each lane. The operations are those of the plan's single tape, so the results have the same bits.
"""

from collections.abc import Container, Iterable
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from streamdbn.arrays import Ints
from streamdbn.compiler.plan import Plan
from streamdbn.compiler.terms import LinkageTable, Term, in_order
from streamdbn.tape.lowering import SLICE_LIKELIHOOD, Lowering
from streamdbn.tape.operations import TOTAL_CELL, TOTAL_EXPONENT_CELL, ZERO_CELL, Tape


class Stage(IntEnum):
    REMEMBER = 0  # the regimes' states and the features' values
    LIKELIHOODS = 1  # all that follows from the evidence alone
    CARRY = 2  # the new belief
    REPORT = 3  # the results


class Stages(NamedTuple):
    """Where a program has the tapes, and the cells that each stage hands to the next, from one pool to the other."""

    first_family: int  # 0 if the program has no stages
    remembered: Ints
    likelihoods: Ints
    carried: Ints


NO_STAGES = Stages(0, np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0, np.int64))


def lower_in_stages(lowering: Lowering, plan: Plan, first_family: int) -> tuple[list[Tape], Stages]:
    terms = list(in_order([*plan.belief, *plan.posteriors]))
    evidential: dict[Term, None] = {}
    for term in terms:
        is_belief = isinstance(term, LinkageTable) or term in plan.belief
        if not is_belief and all(each in evidential for each in term.inputs):
            evidential[term] = None
    carried = dict.fromkeys(in_order(plan.belief, evidential))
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
    return tapes, Stages(
        first_family,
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
