"""Turns the terms of a plan into operations on the tape."""

from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from streamdbn.arrays import Ints
from streamdbn.compiler.junction_tree import Scope, cells
from streamdbn.compiler.plan import Plan
from streamdbn.compiler.template import Template
from streamdbn.compiler.terms import (
    Contraction,
    Finding,
    LinkageTable,
    Normalised,
    Plain,
    Readings,
    Reciprocal,
    Register,
    Repeats,
    Term,
    in_order,
)
from streamdbn.tape import operations
from streamdbn.tape.arithmetic import KNOWN_ONE, ONE, Arithmetic, Known, Value
from streamdbn.tape.assembler import Assembler, View, at
from streamdbn.tape.constants import Constants
from streamdbn.tape.evidence import Columns, weighable_range
from streamdbn.tape.feature_operations import stages
from streamdbn.tape.operations import A_E, EVIDENCE, EXTRA, N_EXTRA, N_ROWS, N_TERMS, OUT, OUT_E, TERMS, A, B
from streamdbn.tape.pool_layout import lay_out, result_addresses
from streamdbn.tape.repeats import table_places


class Stages(NamedTuple):
    """Only the second tape needs the slice before, so a lone entity can run the others with a slice in each lane."""

    tapes: list[Ints]  # what the evidence alone gives; the new belief; the results
    inward: Ints  # the cells that the second reads of the first
    outward: Ints  # those that the third reads of the second


class Lowering:
    """All the tapes of one template share this, and so share their constants, index tables and pool."""

    def __init__(self, template: Template, queries: Sequence[Scope] = ()) -> None:
        self.columns = Columns(template.model)
        self.layout = lay_out(template, self.columns, queries)
        self.assembler = Assembler(template.sizes, self.layout.end)
        self.arithmetic = Arithmetic(self.assembler)
        self.values: dict[Term, Value | Known] = {}
        self._template, self._constants = template, Constants(template.network)
        self._repeats = table_places(template)[0]
        self.features = {name: self.layout.features + k for k, name in enumerate(self.columns.features)}
        self._floats: dict[Term, View] = {}
        self._targets: dict[Term, Value] = {}
        self._first_linkage: Term | None = None

    def plan(self, plan: Plan) -> Ints:
        """The tape that writes the plan's belief to `next`, and its posteriors and log likelihood to `results`."""
        self._aim(plan)
        self.lower([*plan.belief, *plan.posteriors])
        self.report(Value(at(operations.TOTAL), at(operations.TOTAL_E)))
        return self.assembler.finish()

    def stages(self, plan: Plan) -> Stages:
        """The same operations as three tapes, for a model that remembers nothing but its belief."""
        self._aim(plan)
        terms, evidential = list(in_order([*plan.belief, *plan.posteriors])), dict[Term, None]()
        for term in terms:
            if not (isinstance(term, LinkageTable) or term in plan.belief) and all(
                t in evidential for t in term.inputs
            ):
                evidential[term] = None
        carried = dict.fromkeys(in_order(plan.belief, evidential))
        derived = [term for term in terms if term not in evidential and term not in carried]
        tapes = []
        for stage in (evidential, carried, derived):
            self.lower(stage)
            if stage is derived:
                self.report(Value(at(operations.TOTAL), at(operations.TOTAL_E)))
            tapes.append(self.assembler.finish(reuse=False))
        outward = np.append(self._cells_read(derived, carried), [operations.TOTAL, operations.TOTAL_E])
        return Stages(tapes, self._cells_read(carried, evidential), outward)

    def _cells_read(self, readers: Iterable[Term], writers: Container[Term]) -> Ints:
        views: list[View] = []
        for reader in readers:
            for term in (term for term in reader.inputs if term in writers and not term.constant):
                value = self.values[term]
                assert isinstance(value, Value)
                views += [self._floats[term]] if isinstance(reader, Plain) else [value.mantissa, value.exponent]
        spans = (range(view.buffer.address or 0, (view.buffer.address or 0) + view.buffer.size) for view in views)
        return np.array(sorted({cell for span in spans for cell in span} - {operations.ZERO_CELL}), np.int64)

    def _aim(self, plan: Plan) -> None:
        self.start(plan.age)
        offset = 0
        for linkage in plan.belief:
            self._targets[linkage] = self._linkage(linkage.scope, self.layout.next + offset)
            offset += cells(linkage.scope, self._template.sizes)
        addresses = result_addresses(self.layout, [each.scope for each in plan.posteriors], self._template.sizes)
        for posterior, address in zip(plan.posteriors, addresses, strict=True):
            self._targets[posterior] = Value(self.assembler.view(posterior.scope, address))
        self._first_linkage = next(iter(plan.belief), None)

    def report(self, total: Value) -> None:
        """Writes its logarithm as the last of the results."""
        self.assembler.emit(operations.LOG, {OUT: at(self.layout.end - 1), A: total.mantissa, A_E: total.exponent})

    def start(self, age: int) -> None:
        """Begins a tape by settling the regimes' states and the features' values."""
        self.values, self._floats, self._targets = {}, {}, {}
        for name in self.columns.regimes:
            regime = self._template.model.variables[name].regime
            assert regime
            before = self._held(name, self.layout.prior) if age else at(operations.ZERO_CELL)
            operands = {OUT: self._held(name, self.layout.next), A: at(EVIDENCE + self.columns.number[name]), B: before}
            self.assembler.emit(operations.HOLD, operands, {N_EXTRA: 0 if age else regime.default})
        self._compute_features(age)

    def _compute_features(self, age: int) -> None:
        memory = self.layout.belief.features.start
        for name, feature in self.columns.features.items():
            value, out = at(EVIDENCE + self.columns.number[feature.source]), at(self.features[name])
            for stage in stages(feature):
                before = at(self.layout.prior + memory if age else operations.ZERO_CELL)
                operands = {OUT: out, A: value, B: before, EXTRA: at(self.layout.next + memory)}
                self.assembler.emit(stage.code, operands, {N_TERMS: stage.readings, N_EXTRA: min(age, 1)})
                value, memory = out, memory + stage.memory
            bounds = self.assembler.constants.add(weighable_range(self._template.model.variables[name]))
            self.assembler.emit(operations.CLIP, {OUT: out, B: at(bounds)})

    def lower(self, roots: Iterable[Term]) -> None:
        for term in in_order(roots, self.values):
            self.values[term] = Known(term.scope, self._constants.value(term)) if term.constant else self._lower(term)

    def in_pool(self, term: Term) -> Value:
        value = self.values[term]
        return value if isinstance(value, Value) else self.arithmetic.contract(ONE, value, term.scope)

    def _lower(self, term: Term) -> Value:
        match term:
            case Contraction():
                return self._contraction(term)
            case LinkageTable():
                registers = {Register.PRIOR: self.layout.prior, Register.FILTERED: self.layout.filtered}
                return self._linkage(term.scope, registers.get(term.register, self.layout.later) + term.offset)
            case Finding():
                return self._finding(term)
            case Readings():
                return self._readings(term)
            case Repeats():
                return self._repeated(term)
            case Normalised():
                return self._normalised(term)
            case Reciprocal():
                operand = self.in_pool(term.operand)
                return self.arithmetic.elementwise(operations.INVERT, operand, -operand.high, -operand.low)
        assert isinstance(term, Plain)
        return Value(self._floats[term.operand], high=0.0)

    def _contraction(self, term: Contraction) -> Value:
        operands = [self.values[operand] for operand in term.operands]
        a, b, *_ = *sorted(operands, key=lambda value: isinstance(value, Known)), KNOWN_ONE
        assert isinstance(a, Value)
        out = self._targets[term].mantissa if term in self._targets else None
        return self.arithmetic.contract(a, b, term.scope, term.maximise, out)

    def _normalised(self, term: Normalised) -> Value:
        out = self._targets.get(term) or self._fresh(term.scope)
        total = Value(at(operations.TOTAL), at(operations.TOTAL_E)) if term is self._first_linkage else self._fresh(())
        self._floats[term] = self.arithmetic.normalise(
            self.in_pool(term.operand), term.given, term.maximise, out, total
        )
        return out

    def _finding(self, term: Finding) -> Value:
        column, out = self.columns.number[term.variable], self._fresh(term.scope)
        regime = self.columns.variables[column].regime
        value = self._held(term.variable, self.layout.next) if regime else at(EVIDENCE + column)
        operands = {OUT: out.mantissa, OUT_E: out.exponent, A: value, B: at(EVIDENCE + self.columns.soft_at[column])}
        self.assembler.emit(operations.FINDING, operands, {N_ROWS: self.columns.states[column]})
        return out

    def _readings(self, term: Readings) -> Value:
        out = self._fresh(term.scope)._replace(low=-0.5, high=0.5)
        laws = at(self.assembler.constants.add(self._constants.densities(term)))
        sensors = self.assembler.index.add(
            [self.features.get(name, EVIDENCE + self.columns.number[name]) for name in term.sensors]
        )
        fields = {N_ROWS: out.mantissa.buffer.size, TERMS: sensors, N_TERMS: len(term.sensors)}
        self.assembler.emit(operations.DENSITY, {OUT: out.mantissa, OUT_E: out.exponent, B: laws}, fields)
        return out

    def _repeated(self, term: Repeats) -> Value:
        mantissas = self.layout.repeats + self._repeats[term.variable]
        exponents = mantissas + cells(term.scope, self._template.sizes)
        return Value(self.assembler.view(term.scope, mantissas), self.assembler.view(term.scope, exponents), -0.5, 0.5)

    def _fresh(self, scope: Scope) -> Value:
        return Value(self.assembler.view(scope), self.assembler.view(scope))

    def _linkage(self, scope: Scope, address: int) -> Value:
        return Value(
            self.assembler.view(scope, address), self.assembler.view(scope, address + self.layout.belief.cells)
        )

    def _held(self, regime: str, register: int) -> View:
        return at(register + self.layout.belief.regimes.start + self.columns.regimes.index(regime))
