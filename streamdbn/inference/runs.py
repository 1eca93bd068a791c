"""A run of an Engine's program over some readings, and the cutting of long sequences so that they fill the lanes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdbn import limits
from streamdbn.arrays import Floats
from streamdbn.compiler import Template
from streamdbn.errors import EvidenceError
from streamdbn.inference import sweeps
from streamdbn.inference.pieces import MOST_CUT_HISTORIES, NO_SEAMS, Pieces, may_forget, ways_to_cut
from streamdbn.inference.readings import Readings
from streamdbn.inference.viterbi import TraceWriter
from streamdbn.native.lanes import WIDE, aligned_zeros
from streamdbn.tape.operations import EVIDENCE
from streamdbn.tape.program import FEWEST_FOR_WIDE, lanes_for, new_pools
from streamdbn.tape.stages import NO_STAGES, StagedProgram

_MOST_WIDE_HISTORY_BYTES = 512 * limits.MIB
_MOST_HISTORY_BYTES = 8192 * limits.MIB


class Answers(NamedTuple):
    results: Floats  # [entities, slices, the posteriors and then the log likelihood]
    paths: NDArray[np.int16]  # [entities, traced variables, slices]
    approximate: Floats  # [entities]: 1 where a Gaussian block has been inexact

    @classmethod
    def for_readings(cls, given: Readings, result_width: int, traced: int = 0) -> "Answers":
        return cls(
            np.empty((given.entities, given.slices, result_width)),
            np.zeros((given.entities, traced, given.slices), np.int16),
            np.zeros(given.entities),
        )

    def of_first(self, entities: int) -> "Answers":
        return Answers(self.results[:entities], self.paths[:entities], self.approximate[:entities])


# Fills in the answers with so many passes. If the entities are the pieces of one, it says whether their seams agree.
Method = Callable[[Readings, Answers, int, Pieces | None], bool]


def cutting_long_sequences(method: Method, given: Readings, answers: Answers, passes: int, template: Template) -> None:
    """The last few entities would leave lanes idle, so each goes in pieces, until one cannot."""
    left_over = given.entities % WIDE
    uncut = given.entities
    if left_over <= MOST_CUT_HISTORIES and may_forget(template.model, given.names):
        for entity in reversed(range(given.entities - left_over, given.entities)):
            if not _in_pieces(method, given, entity, answers, passes, template.steady_age):
                break
            uncut = entity
    if uncut:
        method(given.of_first(uncut), answers.of_first(uncut), passes, None)


def _in_pieces(method: Method, given: Readings, entity: int, answers: Answers, passes: int, steady_age: int) -> bool:
    def attempt(pieces: Pieces, passes: int) -> Answers | None:
        cut = given.in_pieces(entity, pieces)
        parts = Answers.for_readings(cut, answers.results.shape[2], answers.paths.shape[1])
        try:
            return parts if method(cut, parts, passes, pieces) else None
        except EvidenceError:
            # A piece's wrong start may be to blame. If not, the whole sequence gives the error its right place.
            return None

    for pieces in ways_to_cut(given.slices, steady_age, passes, lambda trial: attempt(trial, 1) is not None):
        if parts := attempt(pieces, passes):
            pieces.join(parts.results, answers.results[entity])
            pieces.join(parts.paths.swapaxes(1, 2), answers.paths[entity].T)
            answers.approximate[entity] = parts.approximate.max()
            return True
    return False


class Run:
    """Owns the pools, and the arrays that the sweeps work in."""

    def __init__(
        self, linked: StagedProgram, given: Readings, answers: Answers, keep_history: bool, pieces: Pieces | None = None
    ) -> None:
        program = linked.program
        layout = program.layout
        history = given.slices * layout.belief.width * keep_history
        _check_history(given.slices, history * (WIDE if pieces else 1))
        side_by_side = given.entities >= FEWEST_FOR_WIDE
        # Pieces need about as much room side by side as their sequence does alone.
        if side_by_side and not pieces and history * WIDE * 8 > _MOST_WIDE_HISTORY_BYTES:
            program = program._replace(wide=False)
        lanes = WIDE if side_by_side and program.wide else 1
        self._program = program
        self._given = given
        self._answers = answers
        self._pieces = pieces
        self._pools = new_pools(program)
        for pool in self._pools:
            pool.reshape(program.pool_cells, -1)[EVIDENCE : EVIDENCE + layout.variables] = np.nan
        inputs = aligned_zeros(len(given.streams) * sweeps.TILE * lanes)
        inputs[:] = np.nan
        self._sweep = sweeps.Sweep(
            given.records,
            given.columns.rules,
            inputs=inputs,
            outputs=aligned_zeros(sweeps.TILE * layout.result_width * lanes),
            history=aligned_zeros(history * lanes),
            results=answers.results,
            forward_stages=linked.forward if program.wide else NO_STAGES,
            backward_stages=linked.backward if program.wide else NO_STAGES,
            seams=pieces.seams(layout.belief.width) if pieces else NO_SEAMS,
            approximate=answers.approximate,
        )

    def propagate(self, passes: int) -> bool:
        """Returns whether the seams agree, if there are any."""
        if self._pieces and not self._program.wide:
            return False
        self._propagate(0, self._given.entities, passes)
        return self._sweep.seams.agree(passes)

    def decode(self, writer: TraceWriter) -> bool:
        """Returns whether the seams agree, and the paths around them."""
        paths = self._answers.paths
        trace = writer.trace(paths)
        first = 0
        while first < len(paths):
            end = min(first + lanes_for(self._program, len(paths) - first), len(paths))
            self._propagate(first, end, passes=1)
            sweeps.decode(self._program, self._sweep, self._pools, first, end, trace)
            first = end
        paths[:, writer.statics] = paths[:, writer.statics, :1]
        if not self._pieces:
            return True
        ages = self._program.tapes.shape[1]
        return self._sweep.seams.agree(passes=1) and self._pieces.agree_near_seams(paths.swapaxes(1, 2), reach=ages)

    def _propagate(self, first: int, end: int, passes: int) -> None:
        fault = sweeps.propagate(self._program, self._sweep, self._pools, first, end, passes)
        place = f"Entity {fault.entity}, slice {fault.slice}"
        if fault.kind == sweeps.FaultKind.IMPOSSIBLE:
            raise EvidenceError(
                f"{place}: the evidence has probability zero, given the earlier slices. "
                "Correct or blank its discrete or static readings, or use a model that allows them."
            )
        if fault.kind == sweeps.FaultKind.BAD_READING:
            stream = self._given.streams[fault.stream]
            why = self._given.columns.why_bad(stream.column, stream.array[fault.entity, fault.slice])
            raise EvidenceError(f"{place}: {why}")


def _check_history(slices: int, floats: int) -> None:
    if floats * 8 > _MOST_HISTORY_BYTES:
        raise EvidenceError(
            f"Going back over {slices:,} slices of this model needs {floats * 8 // limits.MIB:,} MiB, "
            f"past the limit of {_MOST_HISTORY_BYTES // limits.MIB:,}. Pass shorter sequences, or use "
            "`publish.smooth`."
        )
