"""On-demand queries on one entity's active tree."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from streamdbn import limits
from streamdbn.arrays import Floats
from streamdbn.compiler.junction_tree import Scope, cells
from streamdbn.config.forecasts import MOMENTS
from streamdbn.errors import EvidenceError, listed, shown
from streamdbn.inference.on_demand import Calibration, SliceTree
from streamdbn.ingest.values import BadValueError, read_number, read_state
from streamdbn.model import Node
from streamdbn.publish.json_posteriors import Encoder
from streamdbn.publish.posteriors import PosteriorSchema
from streamdbn.tape.evidence import screen
from streamdbn.tape.operations import SOFT
from streamdbn.tracking.compiled import CompiledModel
from streamdbn.tracking.reader import Newest
from streamdbn.tracking.tracker import Tracker
from streamdbn.tracking.window.explanations import readings_in

# A calibration keeps the tape of each term that any query has needed, so it is started afresh when it has this many.
_MOST_TERMS = 200_000
_MOST_POOL_CELLS = 32 * limits.MIB

Evidence = Mapping[str, object]


class ActiveTree:
    """An entity's newest slice, as it was when this was made. Evidence entered here is never stored.

    Evidence is given as in a record: a state's name, a number, or {"likelihood": {...}}.
    """

    def __init__(
        self, compiled: CompiledModel, calibration: Calibration, newest: Newest, record: dict[str, Any]
    ) -> None:
        self.record = record  # the slice's posterior record
        self.messages_passed = 0
        self._compiled, self._tree = compiled, SliceTree(calibration, newest.prior, newest.evidence)
        self._known = newest.evidence[: compiled.layout.variables]
        self._root: Scope = ()

    def posterior(self, variable: str, given: Evidence | None = None) -> dict[str, float]:
        """By state or, for a continuous variable, its `mean` and `sd`."""
        if self._compiled.config.model.variable(variable, EvidenceError).discrete:
            return {states[0]: probability for states, probability in self.joint([variable], given).items()}
        self._root = (Node(variable),)
        tree = self._with(self._read(given)) if given else self._tree
        return dict(zip(MOMENTS, self._ask(tree, given).tolist(), strict=True))

    def joint(self, variables: Sequence[str], given: Evidence | None = None) -> dict[tuple[str, ...], float]:
        """By tuples of states. `given` is what-if evidence for this one query."""
        model, template = self._compiled.config.model, self._compiled.template
        names = model.published(variables, EvidenceError)
        self._root = tuple(map(Node, names))
        size, largest = cells(self._root, template.sizes), cells(template.steady.tree.largest, template.sizes)
        if not names or (len(names) > 1 and (size > limits.QUERY_CELLS or size * largest > limits.JOINT_WORK)):
            raise EvidenceError(
                f"The joint of [{listed(names)}] has {size:,} cells. Ask for at least one variable, and for at most "
                f"{min(limits.QUERY_CELLS, limits.JOINT_WORK // largest):,} cells."
            )
        tree = self._with(self._read(given)) if given else self._tree
        table = self._ask(tree, given)
        return dict(
            zip(
                itertools.product(*(model.variables[name].states for name in names)),
                table.ravel().tolist(),
                strict=True,
            )
        )

    def observe(self, evidence: Evidence) -> None:
        """Adds evidence for all later queries, and passes it to the clique last asked. An error adds nothing."""
        row = self._read(evidence)
        tree = self._with(row)
        self._ask(tree, evidence)
        added = row[: len(self._known)]
        self._tree, self._known = tree, np.where(np.isnan(added) | self._is_soft(added), self._known, added)

    def _ask(self, tree: SliceTree, evidence: Evidence | None) -> Floats:
        before = tree.messages_passed
        table = tree.joint(self._root)
        self.messages_passed += tree.messages_passed - before
        if not (table.any() if self._is_discrete(self._root) else tree.is_possible()):
            raise EvidenceError(
                f"The evidence on {listed(evidence or ())} has probability zero, given this entity's history and the "
                "evidence so far. Leave it out, or ask about a state that is still possible."
            )
        return table

    def _is_discrete(self, scope: Scope) -> bool:
        return all(self._compiled.config.model.variables[node.name].discrete for node in scope)

    def _with(self, row: Floats) -> SliceTree:
        tree = self._tree.fork()
        tree.enter(row)
        return tree

    def _is_soft(self, values: Floats) -> Any:
        return (values == SOFT) & (self._compiled.columns.states > 0)

    def _read(self, evidence: Evidence) -> Floats:
        columns = self._compiled.columns
        row, settled = np.full(columns.width, np.nan), ~np.isnan(self._known) & ~self._is_soft(self._known)
        for name, value in evidence.items():
            variable = self._compiled.config.model.variable(name, EvidenceError)
            if variable.source != name:
                raise EvidenceError(
                    f"{name} is computed from the readings of {variable.source}, so it takes no evidence of its own. "
                    f"Give a reading of {variable.source}."
                )
            column = columns.number[name]
            row[column] = self._read_value(column, value, row[columns.soft_at[column] :][: len(variable.states)])
            if settled[column] and not math.isnan(row[column]) and not (variable.discrete and row[column] == SOFT):
                if row[column] != self._known[column]:
                    before = readings_in(columns, np.where(settled, self._known, np.nan))[name]
                    raise EvidenceError(
                        f"{name}={shown(value)} contradicts {name}={shown(before)}, which this slice has. Leave it out."
                    )
                row[column] = np.nan
        return row

    def _read_value(self, column: int, value: object, likelihoods: Floats) -> float:
        columns, variable = self._compiled.columns, self._compiled.columns.variables[column]
        try:
            if variable.discrete:
                state, numbers = read_state(variable, value)
                likelihoods[: len(numbers)] = numbers
                return state
            number = read_number(variable.name, value)
        except BadValueError as error:
            raise EvidenceError(str(error)) from None
        screened = screen(columns.rules, column, number)
        if math.isinf(screened):
            raise EvidenceError(columns.why_bad(column, number))
        return screened


class Queries:
    """Opens entities' trees. It owns the calibrations, which all entities share."""

    def __init__(self, compiled: CompiledModel, schema: PosteriorSchema, encoder: Encoder) -> None:
        self._schema = schema
        self._compiled = compiled
        self._encoder = encoder
        self._calibrations: dict[int, Calibration] = {}

    def current(self, tracker: Tracker, entity: str) -> bytes | None:
        """The posterior record of the entity's newest slice."""
        newest = tracker.reader.newest(entity)
        return newest and self._record(newest)

    def _record(self, newest: Newest) -> bytes:
        outcome = newest.outcome
        blocks = self._encoder.write(self._schema.columns(outcome.entities, outcome.posteriors, outcome.results))
        return bytes(blocks[0].text)

    def open(self, tracker: Tracker, entity: str) -> ActiveTree | None:
        if (newest := tracker.reader.newest(entity)) is None:
            return None
        phase = min(newest.age, self._compiled.template.steady_age)
        kept = self._calibrations.get(phase)
        if not kept or kept.terms > _MOST_TERMS or kept.lowering.assembler.pool_cells > _MOST_POOL_CELLS:
            kept = self._calibrations[phase] = Calibration(self._compiled.template, phase)
        return ActiveTree(self._compiled, kept, newest, msgspec.json.decode(self._record(newest)))
