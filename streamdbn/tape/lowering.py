"""Turns the terms of a plan into operations on the tape."""

from collections.abc import Iterable, Sequence

from streamdbn.compiler.junction_tree import Scope, cells
from streamdbn.compiler.plan import Plan
from streamdbn.compiler.template import Template
from streamdbn.compiler.terms import (
    Components,
    Contraction,
    Finding,
    LinkageTable,
    Merged,
    Mixed,
    Normalised,
    Plain,
    Readings,
    Reciprocal,
    Register,
    Repeats,
    Term,
    in_order,
)
from streamdbn.tape.arithmetic import KNOWN_ONE, ONE, Arithmetic, Known, Value
from streamdbn.tape.assembler import Assembler, View, at
from streamdbn.tape.constants import Constants
from streamdbn.tape.evidence import Columns, likelihood_range
from streamdbn.tape.feature_operations import stages
from streamdbn.tape.gaussian.lowering import GaussianLowering
from streamdbn.tape.operations import EVIDENCE, TOTAL_CELL, TOTAL_EXPONENT_CELL, ZERO_CELL, Code, Field, Tape
from streamdbn.tape.pool_layout import lay_out, result_addresses
from streamdbn.tape.repeats import table_places

SLICE_LIKELIHOOD = Value(at(TOTAL_CELL), at(TOTAL_EXPONENT_CELL))


class Lowering:
    """All the tapes of one template share this, and so share their constants, index tables and pool."""

    def __init__(self, template: Template, queries: Sequence[Scope] = ()) -> None:
        self.columns = Columns(template.model)
        self.layout = lay_out(template, self.columns, queries)
        self.assembler = Assembler(template.sizes, self.layout.end)
        self.arithmetic = Arithmetic(self.assembler)
        self.values: dict[Term, Value | Known] = {}
        self._template = template
        self._constants = Constants(template.network)
        self._repeats = table_places(template)[0]
        self.features = {name: self.layout.features + k for k, name in enumerate(self.columns.features)}
        self._floats: dict[Term, View] = {}
        self._targets: dict[Term, Value] = {}
        self._first_linkage: Term | None = None
        self._gaussians = GaussianLowering(template, self.layout, self.assembler, self.value_cell)

    def value_cell(self, name: str) -> int:
        """Where a tape has a variable's value: an input as it is held, a feature, or else the reading."""
        belief = self.layout.belief
        if name in self.columns.regimes:
            return self.layout.next + belief.regimes.start + self.columns.regimes.index(name)
        if name in self.columns.covariates:
            return self.layout.next + belief.covariates.start + self.columns.covariates.index(name)
        return self.features.get(name, EVIDENCE + self.columns.number[name])

    def plan(self, plan: Plan) -> Tape:
        """The tape that writes the plan's belief to `next`, and its posteriors and log likelihood to `results`."""
        self.aim(plan)
        self.lower([*plan.belief, *plan.gaussians, *plan.posteriors])
        self.report(SLICE_LIKELIHOOD)
        return self.assembler.finish()

    def views_read(self, reader: Term, term: Term) -> list[View]:
        """The cells through which `reader` takes its input `term`."""
        if isinstance(reader, Plain):
            return [self._floats[term]]
        value = self.values[term]
        assert isinstance(value, Value)
        return [value.mantissa, value.exponent]

    def aim(self, plan: Plan) -> None:
        """Begins a tape, and says where the plan's belief and posteriors are to be left."""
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
        self.assembler.emit(
            Code.LOG, {Field.OUT: at(self.layout.end - 1), Field.A: total.mantissa, Field.A_EXPONENT: total.exponent}
        )

    def start(self, age: int) -> None:
        """Begins a tape by settling the inputs and the features' values."""
        self.values = {}
        self._floats = {}
        self._targets = {}
        self._hold_inputs(age)
        self._gaussians.hand_on_flag(age)
        self._compute_features(age)

    def _hold_inputs(self, age: int) -> None:
        for name in self.columns.regimes + self.columns.covariates:
            variable = self._template.model.variables[name]
            default = variable.regime.default if variable.regime else variable.covariate
            held = self.value_cell(name)
            keeps_value = age > 0 and not variable.renews
            operands = {
                Field.A: at(EVIDENCE + self.columns.number[name]),
                Field.MEMORY: at(held - self.layout.next + self.layout.prior if keeps_value else ZERO_CELL),
                Field.NEXT_MEMORY: at(held),
                Field.PARAMETERS: at(self.assembler.constants.add([0 if keeps_value else default])),
            }
            self.assembler.emit(Code.HOLD, operands)

    def _compute_features(self, age: int) -> None:
        memory = self.layout.belief.features.start
        for name, feature in self.columns.features.items():
            reading = at(EVIDENCE + self.columns.number[feature.source])
            value = reading
            out = at(self.features[name])
            for stage in stages(feature):
                operands = {
                    Field.OUT: out,
                    Field.A: value,
                    Field.B: reading,
                    Field.MEMORY: at(self.layout.prior + memory if age else ZERO_CELL),
                    Field.NEXT_MEMORY: at(self.layout.next + memory),
                }
                fields = {
                    Field.READING_COUNT: stage.readings,
                    Field.MEMORY_STRIDE: 1 if age else 0,
                    Field.TRIM: feature.trim,
                }
                self.assembler.emit(stage.code, operands, fields)
                value = out
                memory += stage.memory
            bounds = self.assembler.constants.add(likelihood_range(self._template.model.variables[name]))
            self.assembler.emit(Code.CLIP, {Field.OUT: out, Field.A: out, Field.PARAMETERS: at(bounds)})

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
            case Components():
                return self._gaussians.components(term)
            case Merged():
                self._gaussians.merged(term, self.in_pool(term.inputs[-1]).mantissa)
                return ONE
            case Mixed():
                out = self._targets.get(term) or Value(self.assembler.view(term.scope))
                self._gaussians.mixed(term, self.in_pool(term.weights).mantissa if term.weights else None, out.mantissa)
                return out
            case Normalised():
                return self._normalised(term)
            case Reciprocal():
                operand = self.in_pool(term.operand)
                return self.arithmetic.elementwise(Code.INVERT, operand, -operand.high, -operand.low)
        assert isinstance(term, Plain)
        return Value(self._floats[term.operand], high=0.0)

    def _contraction(self, term: Contraction) -> Value:
        operands = [self.values[operand] for operand in term.operands]
        operands.sort(key=lambda value: isinstance(value, Known))
        a = operands[0]
        b = operands[1] if len(operands) > 1 else KNOWN_ONE
        assert isinstance(a, Value)
        out = self._targets[term].mantissa if term in self._targets else None
        return self.arithmetic.contract(a, b, term.scope, term.maximise, out)

    def _normalised(self, term: Normalised) -> Value:
        out = self._targets.get(term) or self._fresh(term.scope)
        total = SLICE_LIKELIHOOD if term is self._first_linkage else self._fresh(())
        self._floats[term] = self.arithmetic.normalise(
            self.in_pool(term.operand), term.given, term.maximise, out, total
        )
        return out

    def _finding(self, term: Finding) -> Value:
        column = self.columns.number[term.variable]
        out = self._fresh(term.scope)
        operands = {
            Field.OUT: out.mantissa,
            Field.OUT_EXPONENT: out.exponent,
            Field.A: at(self.value_cell(term.variable)),
            Field.LIKELIHOODS: at(EVIDENCE + self.columns.soft_at[column]),
        }
        self.assembler.emit(Code.FINDING, operands, {Field.ROW_COUNT: self.columns.states[column]})
        return out

    def _readings(self, term: Readings) -> Value:
        out = self._fresh(term.scope)._replace(low=-0.5, high=0.5)
        densities = at(self.assembler.constants.add(self._constants.densities(term)))
        sensors = self.assembler.index.add([self.value_cell(name) for name in term.sensors])
        fields = {Field.ROW_COUNT: out.mantissa.buffer.size, Field.TERMS: sensors, Field.TERM_COUNT: len(term.sensors)}
        self.assembler.emit(
            Code.DENSITY,
            {Field.OUT: out.mantissa, Field.OUT_EXPONENT: out.exponent, Field.PARAMETERS: densities},
            fields,
        )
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
