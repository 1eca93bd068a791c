"""Answers queries on one slice by passing only the messages that each needs (Wu 2005), on the one kernel."""

import copy
import math

import numpy as np

from streamdbn.arrays import Floats
from streamdbn.compiler import Template
from streamdbn.compiler.gaussian_terms import GaussianTerms
from streamdbn.compiler.junction_tree import Scope
from streamdbn.compiler.plan import Planner
from streamdbn.compiler.propagation import Propagation
from streamdbn.compiler.terms import Reciprocal, Term, in_order
from streamdbn.model import Node, Role
from streamdbn.tape.lowering import Lowering
from streamdbn.tape.operations import EVIDENCE, Tape
from streamdbn.tape.program import new_pool, run_once


class Calibration:
    """One subnet's tree, calibrated without evidence, and the tape of every term that a query has needed so far."""

    def __init__(self, template: Template, age: int) -> None:
        self._planner = Planner(template, age)
        self.template = template
        self.lowering = Lowering(template)
        everything = [(Node(name),) for name in template.network.variables]
        self.propagation = self._planner.propagation(self._planner.tables((), everything))
        for clique in self.propagation.tree.cliques:
            self.propagation.joint(clique)
        self.factors = self._planner.prior() + self._planner.repeats(template.repeated)
        self.lowering.start(age)
        self.opening = self.lowering.assembler.finish(reuse=False)
        self._tapes: dict[Term, Tape] = {}
        self._findings: dict[tuple[str, int], Term] = {}
        self._answers: dict[tuple[Term, Scope], Term] = {}
        self._block_factors: list[list[Term]] = []
        self._reciprocals: dict[Term, Term] = {}
        self._continuous: dict[Scope, GaussianTerms] = {}

    @property
    def terms(self) -> int:
        return len(self._tapes)

    def finding(self, name: str, ordinal: int) -> Term:
        """A variable can take several pieces of evidence, each with a term of its own."""
        if (name, ordinal) not in self._findings:
            self._findings[name, ordinal] = self._planner.evidence_on(name)
        return self._findings[name, ordinal]

    def block_factors(self, ordinal: int) -> list[Term]:
        """The blocks' likelihoods, which are made anew whenever their evidence grows."""
        while len(self._block_factors) <= ordinal:
            self._block_factors.append(self._planner.blocks(self.template.model.variables, ()).factors)
        return self._block_factors[ordinal]

    def reciprocal(self, factor: Term) -> Term:
        return self._reciprocals.setdefault(factor, Reciprocal(factor.scope, factor))

    def moments(self, propagation: Propagation, query: Scope) -> Term:
        """Of a continuous variable."""
        if query not in self._continuous:
            self._continuous[query] = self._planner.blocks(self.template.model.variables, [query])
        blocks = self._continuous[query]
        joint = propagation.joint(blocks.components_for(query).scope)
        if (joint, query) not in self._answers:
            self._answers[joint, query] = blocks.answer(query, propagation)
        return self._answers[joint, query]

    def answer(self, joint: Term, scope: Scope) -> Term:
        if (joint, scope) not in self._answers:
            (self._answers[joint, scope],) = self.propagation.contractor.marginals(joint, [scope])
        return self._answers[joint, scope]

    def tape(self, term: Term) -> Tape:
        if term not in self._tapes:
            self.lowering.lower([term])
            self._tapes[term] = self.lowering.assembler.finish(reuse=False)
        return self._tapes[term]


class _Done(set[Term]):
    def __contains__(self, term: object) -> bool:
        return super().__contains__(term) or (isinstance(term, Term) and term.constant)


class SliceTree:
    """An entity's active tree: the calibration, with the belief and the evidence of one slice.

    `evidence` is a row, followed by the tables of the slice's repeats if the template has any.
    """

    def __init__(self, calibration: Calibration, prior: Floats, evidence: Floats) -> None:
        self._calibration = calibration
        self._layout = calibration.lowering.layout
        self._propagation = calibration.propagation.fork()
        self._done = _Done()
        self._pieces: dict[str, int] = {}
        self._blocks_entered = 0
        self._values = np.full(self._layout.variables, np.nan)  # the regimes and the numbers, from all the evidence
        self._pool = new_pool(self._layout.end, 1)
        self._pool[self._layout.prior :][: len(prior)] = prior
        for table in calibration.factors:
            self._propagation.enter(table)
        self.enter(evidence)

    @property
    def messages_passed(self) -> int:
        """Since this tree was opened or forked. Those that no evidence affects belong to the calibration."""
        return len(self._propagation.passed)

    def fork(self) -> "SliceTree":
        """A copy for a trial. It shares this tree's memory, so only one of the two may be used afterwards."""
        twin = copy.copy(self)
        twin._propagation = self._propagation.fork()
        twin._done = _Done(self._done)
        twin._pieces = dict(self._pieces)
        return twin

    def enter(self, evidence: Floats) -> None:
        """Multiplies in each piece of an evidence row."""
        columns = self._calibration.lowering.columns
        given = evidence[: self._layout.variables]
        lasting = np.array([bool(variable.regime) or not variable.discrete for variable in columns.variables])
        self._values = np.where(lasting & np.isnan(given), self._values, given)
        self._pool[EVIDENCE:][: len(evidence)] = evidence
        self._open()
        findings = []
        changes_blocks = not self._blocks_entered
        for column in np.flatnonzero(~np.isnan(evidence[columns.sources])):
            name = columns.variables[column].name
            role = columns.variables[column].role
            changes_blocks |= role in (Role.LINKED, Role.COVARIATE, Role.REGIME)
            if role in (Role.LINKED, Role.COVARIATE):
                continue
            self._pieces[name] = self._pieces.get(name, 0) + 1
            findings.append(self._calibration.finding(name, self._pieces[name]))
            self._propagation.enter(findings[-1])
        self._compute(findings)
        if changes_blocks:
            self._enter_blocks()

    def _open(self) -> None:
        self._pool[EVIDENCE:][: len(self._values)] = self._values
        self._run(self._calibration.opening)

    def _enter_blocks(self) -> None:
        """A block's readings are not independent pieces, so its new likelihood replaces the old."""
        calibration = self._calibration
        factors = list(calibration.block_factors(self._blocks_entered))
        if self._blocks_entered:
            factors += map(calibration.reciprocal, calibration.block_factors(self._blocks_entered - 1))
        self._blocks_entered += 1
        for factor in factors:
            self._propagation.enter(factor)
        self._compute(factors)

    def is_possible(self) -> bool:
        return bool(self.joint(()).any())

    def joint(self, scope: Scope) -> Floats:
        """P(scope | evidence), with one axis for each node. All zero if the evidence is impossible.

        For one continuous variable, it is the mean and the sd, which mean nothing unless `is_possible`.
        """
        if scope and not self._calibration.template.network.variables[scope[0].name].discrete:
            answer = self._calibration.moments(self._propagation, scope)
            # The answer reads the evidence itself, which may have grown since, and which a trial may have overwritten.
            self._done -= {answer, *answer.inputs[:1]}
            self._open()
        else:
            answer = self._calibration.answer(self._propagation.joint(scope), scope)
        self._compute([answer])
        view = self._calibration.lowering.in_pool(answer).mantissa
        shape = [self._propagation.tree.sizes[node] for node in view.nodes]
        table = self._pool[view.buffer.address :][: math.prod(shape)].reshape(shape)
        return table.transpose([view.nodes.index(node) for node in scope]).copy()

    def _compute(self, roots: list[Term]) -> None:
        terms = list(in_order(roots, self._done))
        self._done.update(terms)
        if terms:
            self._run(np.concatenate([self._calibration.tape(term) for term in terms]))

    def _run(self, ops: Tape) -> None:
        assembler = self._calibration.lowering.assembler
        if len(self._pool) < assembler.pool_cells:
            self._pool = np.concatenate([self._pool, np.zeros(2 * assembler.pool_cells - len(self._pool))])
        run_once(ops, assembler.index.array, assembler.constants.array, self._pool)
