"""What the operator and EM take from a block's tapes: predictions, joints, leaps across gaps, and queries on demand."""

import numpy as np
import pytest

import streamdbn
from streamdbn import limits
from streamdbn.compiler import compile_template
from streamdbn.compiler.junction_tree import cells
from streamdbn.compiler.plan import Planner
from streamdbn.compiler.queries import joint_of, packed_width, prediction_of
from streamdbn.inference.gaps import SWITCHING_SLICES, leap, new_powers
from streamdbn.inference.on_demand import Calibration, SliceTree
from streamdbn.model import Node
from streamdbn.native.jit import entry
from streamdbn.tape.gaussian.packed import unpack
from streamdbn.tape.lowering import Lowering
from streamdbn.tape.operations import EVIDENCE
from streamdbn.tape.pool_layout import result_addresses
from streamdbn.tape.program import link, new_pools, run_once
from tests.support import gaussian_unrolled, unrolled
from tests.support.gaussian_networks import EXACT_KINDS, KINDS, random_evidence, random_network, uncertain

FORWARD, EMPTY, REVERSE = range(3)


@entry
def _leap(program, pool, powers, configuration, belief, slices):
    leap(program, EMPTY, pool, powers, configuration, belief, slices)


class Stepper:
    """Runs a model's tapes a slice at a time."""

    def __init__(self, spec, queries_of):
        self.spec = spec
        self.template = compile_template(streamdbn.build_model(spec))
        self.queries = queries_of(self.template)
        lowering = Lowering(self.template, self.queries)
        planners = [Planner(self.template, age) for age in range(self.template.steady_age + 1)]
        families = [
            [planner.forward(spec["variables"], self.queries) for planner in planners],
            [planner.forward((), ()) for planner in planners],
            [planner.reverse(spec["variables"], self.queries) for planner in planners],
        ]
        self.columns = lowering.columns
        self.layout = lowering.layout
        self.program = link(lowering, [list(map(lowering.plan, plans)) for plans in families])
        self.pool = new_pools(self.program).narrow

    def row(self, found):
        row = np.full(self.columns.width, np.nan)
        for name, value in found.items():
            states = self.spec["variables"][name].get("states")
            row[self.columns.number[name]] = states.index(value) if states else value
        return row

    def step(self, family, age, found, **beliefs):
        """Returns the belief that is handed on."""
        self.pool[EVIDENCE:][: self.columns.width] = self.row(found)
        for register, belief in beliefs.items():
            self.pool[getattr(self.layout, register) :][: len(belief)] = belief
        first, length, *_ = self.program.tapes[family, min(age, self.template.steady_age)]
        run_once(self.program.ops[first:][:length], self.program.offsets, self.program.constants, self.pool)
        return self.pool[self.layout.next :][: self.layout.belief.width].copy()

    def beliefs(self, evidence):
        """Before each slice, and after the last."""
        beliefs = [np.zeros(self.layout.belief.width)]
        for age, found in enumerate(evidence):
            beliefs.append(self.step(FORWARD, age, found, prior=beliefs[-1]))
        return beliefs

    def answers(self):
        starts = result_addresses(self.layout, self.queries, self.template.sizes)
        sizes = [cells(query, self.template.sizes) for query in self.queries]
        return [self.pool[start:][:size].copy() for start, size in zip(starts, sizes, strict=True)]

    def leap(self, belief, slices):
        self.step(EMPTY, self.template.steady_age, {}, prior=belief)
        regimes = self.layout.belief.regimes
        belief = belief.copy()
        _leap(
            self.program,
            self.pool,
            new_powers(self.template),
            int(belief[regimes.start :][: regimes.width].sum()),
            belief,
            slices,
        )
        return belief


def posteriors_of(spec):
    return lambda template: [(Node(name),) for name in uncertain(spec)]


@pytest.mark.parametrize("seed", range(6))
def test_a_prediction_is_the_posterior_just_before_the_reading(seed):
    spec = random_network(seed, "linear")
    evidence = random_evidence(spec, 4, seed, gaps=0)
    stepper = Stepper(spec, lambda template: [prediction_of(name) for name in template.block_of])
    stepper.beliefs(evidence)
    answers = dict(zip(stepper.template.block_of, stepper.answers(), strict=True))
    for block in stepper.template.blocks:
        order = block.order(3)
        names = order.inner + order.leaves
        for position, name in enumerate(names):
            earlier = {key: value for key, value in evidence[-1].items() if key not in names[position:]}
            mean, sd = gaussian_unrolled.unroll(spec, [*evidence[:-1], earlier]).posterior([name])[name].values()
            surprise = (((evidence[-1][name] - mean) / sd) ** 2 - 1) / 2 if name in evidence[-1] else 0
            np.testing.assert_allclose(answers[name], [mean, sd, min(surprise, limits.MOST_SURPRISE)], atol=1e-10)


@pytest.mark.parametrize("seed", range(6))
def test_the_smoothed_joint_of_a_slice_is_that_of_the_unrolled_network(seed):
    spec = random_network(seed, "linear")
    evidence = random_evidence(spec, 5, seed)
    stepper = Stepper(spec, lambda template: list(map(joint_of, template.blocks)))
    beliefs = stepper.beliefs(evidence)
    later = beliefs[-1]
    for age in (4, 3, 2):
        later = stepper.step(REVERSE, age, evidence[age], prior=beliefs[age], filtered=beliefs[age + 1], later=later)
    whole = gaussian_unrolled.unroll(spec, evidence)
    for block, answer in zip(stepper.template.blocks, stepper.answers(), strict=True):
        nodes = block.joint_nodes(2)
        means, covariance = unpack(answer[: packed_width(len(nodes))], len(nodes))
        own = [position for position, node in enumerate(nodes) if node.name in block.names]
        expected = whole.moments([unrolled.node(spec, str(nodes[position]), 2) for position in own])
        np.testing.assert_allclose(means[own], expected[0], atol=1e-10)
        np.testing.assert_allclose(covariance[np.ix_(own, own)], expected[1], atol=1e-10)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(6))
def test_a_leap_equals_so_many_empty_slices(kind, seed):
    spec = random_network(seed, kind)
    stepper = Stepper(spec, posteriors_of(spec))
    stepped = start = stepper.beliefs(random_evidence(spec, 4, seed))[-1]
    slices = 11 + 5 * seed
    for _ in range(slices):
        stepped = stepper.step(EMPTY, 9, {}, prior=stepped)
    stepper.step(FORWARD, 9, {}, prior=stepped)
    expected = np.concatenate(stepper.answers())
    stepper.step(FORWARD, 9, {}, prior=stepper.leap(start, slices))
    np.testing.assert_allclose(np.concatenate(stepper.answers()), expected, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(6))
def test_the_longest_gap_ends_finite(kind, seed):
    spec = random_network(seed, kind)
    evidence = random_evidence(spec, 4, seed)
    stepper = Stepper(spec, posteriors_of(spec))
    belief = stepper.leap(stepper.beliefs(evidence)[-1], limits.STEP + SWITCHING_SLICES)
    belief = stepper.step(FORWARD, 9, {name: 1.0 for name in spec["variables"] if name[0] == "y"}, prior=belief)
    assert np.isfinite([*belief, *np.concatenate(stepper.answers()), stepper.pool[stepper.layout.end - 1]]).all()


def test_a_drifting_level_crosses_a_trillion_slices_exactly():
    level = {"parents": ["level@t-1"], "gaussian": {"mean": 0.5, "weights": {"level@t-1": 1}, "sd": 2}}
    spec = {"name": "drift", "variables": {"level": level | {"initial": {"gaussian": {"mean": 0, "sd": 1}}}}}
    stepper = Stepper(spec, posteriors_of(spec))
    stepper.step(FORWARD, 9, {}, prior=stepper.leap(stepper.beliefs([{"level": 3.0}])[-1], 10**12 - 1))
    np.testing.assert_allclose(stepper.answers()[0], [3 + 0.5e12, 2e6], rtol=1e-12)


@pytest.mark.parametrize("kind", EXACT_KINDS)
@pytest.mark.parametrize("seed", range(4))
def test_evidence_entered_piece_by_piece_gives_the_unrolled_posterior(kind, seed):
    spec = random_network(seed, kind)
    evidence = random_evidence(spec, 4, seed, gaps=0)
    names = uncertain(spec)
    stepper = Stepper(spec, posteriors_of(spec))
    known = {name: value for name, value in evidence[-1].items() if name not in names}
    tree = SliceTree(Calibration(stepper.template, 3), stepper.beliefs(evidence[:-1])[-1], stepper.row(known))
    for name in [name for name in evidence[-1] if name in names]:
        trial = tree.fork()
        trial.enter(stepper.row({"y0_a": 99.0}))
        trial.joint((Node("x0_a"),))
        for tried in (False, True):
            if tried:
                known[name] = evidence[-1][name]
                tree.enter(stepper.row({name: known[name]}))
            expected = gaussian_unrolled.unroll(spec, [*evidence[:-1], known]).posterior(names)
            for asked in names:
                np.testing.assert_allclose(tree.joint((Node(asked),)), list(expected[asked].values()), atol=1e-10)
        assert tree.is_possible()
