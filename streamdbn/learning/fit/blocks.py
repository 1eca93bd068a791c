"""How the E-step fills the lanes: with several histories, with the pieces of a long one, or with one's slices."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from streamdbn import limits
from streamdbn.arrays import Floats, Ints
from streamdbn.compiler import Template
from streamdbn.compiler.plan import Plan
from streamdbn.errors import EvidenceError, shown
from streamdbn.inference.pieces import (
    FEWEST_CUT_SLICES,
    MOST_CUT_HISTORIES,
    NO_SEAMS,
    Pieces,
    may_forget,
    ways_to_cut,
    with_inputs_held,
)
from streamdbn.learning.fit.em_network import padded
from streamdbn.learning.fit.regression_sums import Regressions
from streamdbn.learning.fit.statistics import (
    Block,
    Outcome,
    SufficientStatistics,
    adder,
    go_back,
    go_forward,
    go_there_and_back_in_stages,
)
from streamdbn.learning.history.endings import if_cut_short
from streamdbn.learning.history.histories import Histories
from streamdbn.native.lanes import WIDE
from streamdbn.tape.belief import belief_layout
from streamdbn.tape.lowering import Lowering
from streamdbn.tape.program import Pools, link, new_pool
from streamdbn.tape.stages import StagedProgram, link_with_stages

MOST_HISTORY_BYTES = 4096 * limits.MIB
_MOST_WIDE_BYTES = 512 * limits.MIB
_FEWEST_BUSY_LANES = 3
# Stages are lowered in each iteration, which only a long history repays.
_FEWEST_STAGED_SLICES = 4096


class Iteration:
    """Owns the programs with one iteration's numbers in them, and the sums that they add to."""

    def __init__(
        self,
        lowering: Lowering,
        plans: Sequence[Sequence[Plan]],
        statistics: SufficientStatistics,
        regressions: Regressions | None,
    ) -> None:
        """`plans` are those forwards and those backwards, by age."""
        self.sums = statistics.sums
        self._lowering = lowering
        self._plans = plans
        self._statistics = statistics
        self._regressions = regressions
        self._families = [[lowering.plan(plan) for plan in family] for family in plans]
        self._program = link(lowering, self._families)
        self._pools: dict[int, Floats] = {}

    def forward(self, block: Block, history: Floats) -> Outcome:
        return go_forward(self._program, self._statistics, block, self._pool(block), history, len(block.evidence))

    def back(self, block: Block, history: Floats) -> None:
        """Straight after `forward`."""
        self._back(block, self._pool(block), history, len(block.evidence))

    def there_and_back(self, block: Block, history: Floats) -> Outcome:
        outcome = self.forward(block, history)
        if outcome.possible:
            self.back(block, history)
        return outcome

    def there_and_back_in_stages(self, block: Block, history: Floats) -> Outcome:
        """For a lone history of a discrete model."""
        linked = self._staged
        if not linked.forward.first_family:
            return self.there_and_back(block, history)
        pools = Pools(new_pool(linked.program.pool_cells, 1), new_pool(linked.program.pool_cells, WIDE))
        steady = linked.program.tapes.shape[1]
        head = go_forward(self._program, self._statistics, block, pools.narrow, history, steady)
        if not head.possible:
            return head
        rest = go_there_and_back_in_stages(linked, self._statistics, block, pools, history, steady, adder(WIDE).address)
        if not rest.possible:
            return rest
        self._back(block, pools.narrow, history, steady)
        return rest._replace(log_likelihood=head.log_likelihood + rest.log_likelihood)

    @cached_property
    def _staged(self) -> StagedProgram:
        return link_with_stages(self._lowering, self._families, *(family[-1] for family in self._plans))

    def _pool(self, block: Block) -> Floats:
        if block.lanes not in self._pools:
            self._pools[block.lanes] = new_pool(self._program.pool_cells, block.lanes)
        return self._pools[block.lanes]

    def _back(self, block: Block, pool: Floats, history: Floats, end: int) -> None:
        address = adder(block.lanes).address
        go_back(self._program, self._statistics, self._regressions, block, pool, history, end, address)


class Blocks:
    """Owns the histories in groups of like length, and the room for the beliefs of a forward pass."""

    def __init__(self, template: Template, histories: Histories) -> None:
        self._template = template
        self._histories = histories
        self._lengths = histories.lengths
        self._belief_width = belief_layout(template).width
        self._fits_wide = template.steady.tree.state_space * WIDE * 8 <= _MOST_WIDE_BYTES
        self._may_forget = may_forget(template.model, histories.columns)
        self._check_longest()
        self._groups = self._grouped()
        self._laid_out: dict[tuple[int, ...], Block] = {}
        self._room = np.empty(0)

    def add_all(self, iteration: Iteration) -> float:
        """Adds every history to the sums. Returns the log likelihood."""
        total = 0.0
        for group in self._groups:
            uncut = group
            while len(uncut) and self._is_worth_cutting(uncut):
                found = self._add_in_pieces(iteration, uncut[0])
                if found is None:
                    break
                total += found
                uncut = uncut[1:]
            if len(uncut):
                total += self._add_whole(iteration, uncut)
        return total

    def _check_longest(self) -> None:
        longest = self._lengths.argmax()
        size = self._history_bytes(self._lengths[longest])
        if size > MOST_HISTORY_BYTES:
            raise EvidenceError(
                f"Going back over the {self._lengths[longest]:,} slices of {shown(self._histories.entities[longest])} "
                f"needs {size // limits.MIB:,} MiB, past the limit of {MOST_HISTORY_BYTES // limits.MIB:,}. "
                "Use a longer `time.slice`, a shorter `time.max_gap` or fewer states."
            )

    def _history_bytes(self, slices: int) -> int:
        return 8 * self._belief_width * slices

    def _grouped(self) -> list[Ints]:
        """Histories of like length share the lanes. One that is far longer than the next few goes alone."""
        groups = []
        waiting = np.argsort(-self._lengths, kind="stable")
        while len(waiting):
            own = self._lengths[waiting[:WIDE]]
            is_busy = own.sum() >= _FEWEST_BUSY_LANES * own[0]
            wide = self._fits_wide and is_busy and self._history_bytes(own[0] * WIDE) <= _MOST_WIDE_BYTES
            groups.append(waiting[: WIDE if wide else 1])
            waiting = waiting[len(groups[-1]) :]
        return groups

    def _is_worth_cutting(self, group: Ints) -> bool:
        """Whether to try with its first history, which is the longest."""
        own = self._lengths[group]
        leaves_lanes_idle = own.sum() <= MOST_CUT_HISTORIES * own[0]
        return bool(self._fits_wide and self._may_forget and leaves_lanes_idle and own[0] >= FEWEST_CUT_SLICES)

    def _add_in_pieces(self, iteration: Iteration, history: int) -> float | None:
        """Returns the log likelihood. If no way to cut it works, nothing is added."""

        def seams_agree(trial: Pieces) -> bool:
            block = self._cut(history, trial)
            return iteration.forward(block, self._room_for(block)).possible and block.seams.agree(passes=1)

        for pieces in ways_to_cut(self._lengths[history], self._template.steady_age, 2, seams_agree):
            if self._history_bytes(pieces.length * WIDE) > MOST_HISTORY_BYTES:
                break
            block = self._cut(history, pieces)
            outcome = iteration.forward(block, self._room_for(block))
            if outcome.possible and block.seams.agree(passes=1):
                before = iteration.sums.copy()
                iteration.back(block, self._room_for(block))
                if block.seams.agree(passes=2):
                    return outcome.log_likelihood
                iteration.sums[:] = before
        return None

    def _add_whole(self, iteration: Iteration, group: Ints) -> float:
        block = self._side_by_side(group)
        if len(group) == 1 and len(block.evidence) >= _FEWEST_STAGED_SLICES and not self._template.blocks:
            outcome = iteration.there_and_back_in_stages(block, self._room_for(block))
        else:
            outcome = iteration.there_and_back(block, self._room_for(block))
        if not outcome.possible:
            raise self._impossible(group[outcome.impossible_lane], outcome.impossible_slice)
        return outcome.log_likelihood

    def _side_by_side(self, group: Ints) -> Block:
        key = tuple(group)
        if key not in self._laid_out:
            lengths = self._lengths[group]
            ages = np.arange(lengths[0])[:, None]
            evidence = np.full((lengths[0], len(self._histories.columns), WIDE if len(group) > 1 else 1), np.nan)
            for k, column in enumerate(self._histories.columns.values()):
                evidence[:, k, : len(group)] = padded(column, self._histories.starts[group] + ages, ages < lengths)
            self._laid_out[key] = Block(np.zeros_like(lengths), lengths, evidence, NO_SEAMS)
        return self._laid_out[key]

    def _cut(self, history: int, pieces: Pieces) -> Block:
        start = self._histories.starts[history]
        evidence = np.empty((pieces.length, len(self._histories.columns), WIDE))
        for k, (name, column) in enumerate(self._histories.columns.items()):
            values = with_inputs_held(self._template.model.variables[name], column[start : start + pieces.slices])
            evidence[:, k] = pieces.cut(values).T
        return Block(pieces.firsts, pieces.ends, evidence, pieces.seams(self._belief_width))

    def _room_for(self, block: Block) -> Floats:
        size = len(block.evidence) * block.lanes * self._belief_width
        if len(self._room) < size:
            self._room = np.empty(size)
        return self._room

    def _impossible(self, history: int, age: int) -> EvidenceError:
        histories = self._histories
        return EvidenceError(
            f"The model cannot explain {shown(histories.entities[history])} at slice "
            f"{histories.numbers[histories.starts[history] + age]}, {age + 1:,} slices into its history, given "
            f"`learn.ends_in`. {if_cut_short(histories, history)} If it is too short to pass through every state, use "
            "fewer states or a longer `jump`."
        )
