"""The E-step. Its plans are made once, and each iteration binds new numbers to them."""

import copy
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamdbn import limits
from streamdbn.arrays import Floats, Ints
from streamdbn.compiler import Inference, Template, compile_template
from streamdbn.compiler.junction_tree import Scope, cells
from streamdbn.compiler.plan import Plan, Planner
from streamdbn.compiler.terms import ConditionalTable
from streamdbn.errors import EvidenceError, ModelError, shown
from streamdbn.learning.fit import statistics
from streamdbn.learning.fit.em_network import MOVE, Laws, Network, padded
from streamdbn.learning.fit.statistics import MOMENTS, Block, SufficientStatistics, tally_block
from streamdbn.learning.history.histories import Histories, variable_of
from streamdbn.model import Density, Law, Model, Node, Table
from streamdbn.model.outline import Place
from streamdbn.native.lanes import WIDE
from streamdbn.tape.evidence import Columns
from streamdbn.tape.lowering import Lowering
from streamdbn.tape.operations import EVIDENCE, ONE_CELL
from streamdbn.tape.pool_layout import lay_out, result_addresses
from streamdbn.tape.program import link, new_pool

MOST_HISTORY_BYTES = 4096 * limits.MIB
_MOST_WIDE_BYTES = 512 * limits.MIB
_FEWEST_BUSY_LANES = 3
_RAREST = 1e-20  # the prior keeps a learned probability above this


class Expected(NamedTuple):
    log_likelihood: float
    sums: dict[Place, Floats]  # a table's expected counts, or a density's [*parents, MOMENTS]


class Expectation:
    def __init__(self, network: Network, histories: Histories) -> None:
        self._network, self._histories, self._names = network, histories, list(histories.columns)
        model = network.model({})
        self._template, self._columns = _compile(model), Columns(model)
        ages = range(self._template.steady_age + 1)
        sizes = [_sums_like(law).size for law in network.stand_ins.values()]
        self._offsets, self._size = dict(zip(network.stand_ins, np.cumsum([0, *sizes]), strict=False)), sum(sizes)
        self._queries = [list(dict.fromkeys(scope for _, _, scope in self._counted(age) if scope)) for age in ages]
        self._widest = max(self._queries, key=lambda queries: sum(cells(q, self._template.sizes) for q in queries))
        self._layout = lay_out(self._template, self._columns, self._widest)
        planners = [Planner(self._template, age) for age in ages]
        self._plans = [
            [planner.forward(self._names, ()) for planner in planners],
            list(map(self._plan_back, planners, ages)),
        ]
        by_age = [list(self._tallies_at(age)) for age in ages]
        listed = np.array([tally for each in by_age for tally in each], np.int64).reshape(-1, statistics.FIELDS)
        spans, empty = np.cumsum([0, *map(len, by_age)]), np.zeros(0)
        self._ledger = SufficientStatistics(*self._evidence_places(), listed, spans, empty, empty)
        self._groups = self._grouped()
        self._blocks = list(map(self._block, self._groups))
        most = max(block.evidence.shape[0] * block.evidence.shape[2] for block in self._blocks)
        self._history = np.empty(most * self._layout.belief.width)

    def _counted(self, age: int) -> Iterator[tuple[str, Place, Scope]]:
        """Each variable that has a law to learn at this age, with that law's place and the nodes to count."""
        for name, variable in self._template.model.variables.items():
            own = variable_of(name) if name in self._network.twins else name
            place, law = (own, min(age, len(variable.laws) - 1)), variable.law_at(age)
            if law and place in self._offsets and (name in self._names or name in self._template.model.parents):
                yield name, place, (*law.parents, Node(name)) if variable.discrete else law.parents

    def _plan_back(self, planner: Planner, age: int) -> Plan:
        if table := self._only_table(age):
            return planner.plain_expectations(self._queries[age], table)
        moves = [scope for name, _, scope in self._counted(age) if name.endswith(MOVE)]
        return planner.expectations(self._names, self._queries[age], moves)

    def _only_table(self, age: int) -> ConditionalTable | None:
        """If the model is one hidden chain without zeros, and continuous sensors of its present state."""
        model = self._template.model
        discrete = [v for v in model.variables.values() if v.discrete]
        if len(discrete) != 1 or not isinstance(law := (hidden := discrete[0]).law_at(age), Table):
            return None
        now, sensors = Node(hidden.name), (v.law_at(age) for v in model.variables.values() if not v.discrete)
        simple = model.steady_age == 1 and law.parents == (Node(hidden.name, 1),)
        if (
            simple
            and all(each and set(each.parents) <= {now} for each in sensors)
            and law.probabilities.min() > _RAREST
        ):
            return ConditionalTable((*law.parents, now), hidden.name, age)
        return None

    def _tallies_at(self, age: int) -> Iterator[tuple[int, ...]]:
        sizes, model, queries = self._template.sizes, self._template.model, self._queries[age]
        weights = {(): ONE_CELL, **dict(zip(queries, result_addresses(self._layout, queries, sizes), strict=True))}
        for name, place, scope in self._counted(age):
            law, kind = self._network.stand_ins[place], statistics.COUNTS
            if isinstance(law, Density):
                student_t = (
                    statistics.STUDENT_T_AND_DF
                    if "df" in self._network.unknowns[place].learned
                    else statistics.STUDENT_T
                )
                kind = statistics.GAUSSIAN if law.df is None else student_t
            # A missing reading is marginalised. Filling it in would come to the same, more slowly.
            always = name in model.parents or model.variables[name].static
            reading = statistics.ALIVE if always else EVIDENCE + self._columns.number[name]
            yield kind, weights[scope], cells(scope, sizes), reading, self._offsets[place]

    def _evidence_places(self) -> tuple[Ints, Floats]:
        places, rows = [], [np.zeros(0)]
        for name in self._names:
            column, known = self._columns.number[name], self._histories.likelihoods.get(variable_of(name), rows[0])
            states = self._columns.states[column] if len(known) else 0
            places.append((EVIDENCE + column, EVIDENCE + self._columns.soft_at[column], sum(map(len, rows)), states))
            rows.append(known.ravel())
        return np.array(places, np.int64), np.concatenate(rows)

    def _grouped(self) -> list[Ints]:
        """Histories of like length share the lanes. One that is far longer than the next few goes alone."""
        lengths, groups = self._histories.lengths, []
        waiting, each = np.argsort(-lengths, kind="stable"), 8 * self._layout.belief.width
        if lengths.max() * each > MOST_HISTORY_BYTES:
            raise EvidenceError(
                f"Going back over the {lengths.max():,} slices of {shown(self._histories.entities[waiting[0]])} needs "
                f"{lengths.max() * each // limits.MIB:,} MiB, past the limit of {MOST_HISTORY_BYTES // limits.MIB:,}. "
                "Use a longer `time.slice`, a shorter `time.max_gap` or fewer states."
            )
        small = self._template.steady.tree.state_space * WIDE * 8 <= _MOST_WIDE_BYTES
        while len(waiting):
            own = lengths[waiting[:WIDE]]
            wide = small and own.sum() >= _FEWEST_BUSY_LANES * own[0] and own[0] * each * WIDE <= _MOST_WIDE_BYTES
            groups.append(waiting[: WIDE if wide else 1])
            waiting = waiting[len(groups[-1]) :]
        return groups

    def _block(self, group: Ints) -> Block:
        lengths = self._histories.lengths[group]
        ages = np.arange(lengths[0])[:, None]
        evidence = np.full((lengths[0], len(self._names), WIDE if len(group) > 1 else 1), np.nan)
        for k, column in enumerate(self._histories.columns.values()):
            evidence[:, k, : len(group)] = padded(column, self._histories.starts[group] + ages, ages < lengths)
        return Block(lengths, evidence, statistics.tallier(evidence.shape[2]).address)

    def __call__(self, laws: Laws) -> Expected:
        template = copy.copy(self._template)
        template.model = template.network = self._network.model(laws)
        lowering = Lowering(template, self._widest)
        program = link(lowering, [[lowering.plan(plan) for plan in family] for family in self._plans])
        ledger = self._ledger._replace(laws=np.zeros(self._size), sums=np.zeros(self._size))
        for place, law in laws.items():
            if isinstance(law, Density):
                self._part(ledger.laws, place)[..., :3] = np.stack(
                    np.broadcast_arrays(law.mean, law.scale**-2, 0 if law.df is None else law.df), axis=-1
                )
        total, pools = 0.0, {lanes: new_pool(program.pool_cells, lanes) for lanes in self._widths}
        for group, block in zip(self._groups, self._blocks, strict=True):
            found, lane, age = tally_block(program, ledger, block, pools[block.evidence.shape[2]], self._history)
            if lane >= 0:
                raise self._impossible(group[lane], age)
            total += found
        return Expected(total, {place: self._part(ledger.sums, place) for place in laws})

    @property
    def _widths(self) -> set[int]:
        return {block.evidence.shape[2] for block in self._blocks}

    def _part(self, flat: Floats, place: Place) -> Floats:
        like = _sums_like(self._network.stand_ins[place])
        return flat[self._offsets[place] :][: like.size].reshape(like.shape)

    def _impossible(self, history: int, age: int) -> EvidenceError:
        histories = self._histories
        return EvidenceError(
            f"The model cannot explain {shown(histories.entities[history])} at slice "
            f"{histories.numbers[histories.starts[history] + age]}, {age + 1:,} slices into its history, given "
            "`learn.ends_in`. If that history was cut short, list it in `learn.cut_short`. If it is too short to pass "
            "through every state, use fewer states or a longer `jump`."
        )


def _sums_like(law: Law) -> Floats:
    return law.probabilities if isinstance(law, Table) else np.broadcast_to(0.0, (*law.mean.shape, MOMENTS))


def _compile(model: Model) -> Template:
    """This sectioning is exact, keeps each table in its own slice, and does not depend on the numbers."""
    try:
        return compile_template(model, Inference(sectioning="linkages"))
    except ModelError as error:
        cause = str(error).partition(" Use fewer")[0]
        raise ModelError(f"The model is too large to fit exactly. {cause} Use fewer states or fewer arcs.") from None
