import numpy as np
import pytest

import streamdbn
from tests.support import models, unrolled
from tests.support.evidence import sampled


def opened(spec, evidence, **sections):
    operator = models.operator(spec, **sections)
    operator.process({"entity": "p", "time": t, **found} for t, found in enumerate(evidence))
    return operator, operator.tree("p")


def line(length):
    """A chain within one slice, whose junction tree is a path with one clique for each arc."""
    names = [f"x{k:04}" for k in range(length)]
    return names, models.with_numbers(dict.fromkeys(names, 2), {name: [names[k]] for k, name in enumerate(names[1:])})


@pytest.mark.parametrize("method", ["auto", "backward"])
@pytest.mark.parametrize("seed", range(8))
def test_any_variable_or_joint_with_what_if_evidence_is_exact(seed, method):
    spec = models.random_model(seed, {"default": "s0"} if seed % 2 else None)
    evidence, names = sampled(spec, 1 + seed, seed), models.discrete(spec)
    evidence[-1] = {name: value for name, value in evidence[-1].items() if name not in ("y0", "d")} | {"y1": 0.4}
    if seed > 3:
        evidence[-2] = {name: evidence[-3][name] for name in evidence[-3] if name == "mode"}
        evidence = [
            {name: value for name, value in found.items() if name in ("mode", "y0", "y1")} | {"y1": 0.1}
            for found in evidence
        ]
        del evidence[-2]["y1"]
    operator, tree = opened(
        spec,
        [{} if seed > 3 and t == seed - 1 else found for t, found in enumerate(evidence)],
        inference={"sectioning": method},
    )
    state, what_if = operator.save(), {"y0": 1.5, "d": {"likelihood": {"s0": 0.1, "s1": 2, "s2": 0.5}}}
    for given in (None, what_if, None):
        extended = [*evidence[:-1], evidence[-1] | (given or {})]
        unrolled.assert_close(
            {name: tree.posterior(name, given) for name in names}, unrolled.posterior(spec, extended, names), 1e-12
        )
        pair = [names[-1], names[0]]
        np.testing.assert_allclose(
            list(tree.joint(pair, given).values()), unrolled.joint(spec, extended, pair).ravel(), atol=1e-12
        )
    assert operator.save() == state


def test_many_variables_reuse_the_messages_already_passed():
    names, spec = line(40)
    _, tree = opened(spec, [{names[0]: "s1"}])
    passed = []
    for k in (10, 5, 30, 20):
        unrolled.assert_close(
            tree.posterior(names[k]), unrolled.posterior(spec, [{names[0]: "s1"}], [names[k]])[names[k]]
        )
        passed.append(tree.messages_passed)
    # Variable k lies in the cliques k - 1 and k of the path.
    assert passed[0] in (9, 10)
    assert passed == [passed[0], passed[0], passed[0] + 20, passed[0] + 20]


def test_each_new_finding_is_passed_along_its_path_alone():
    names, spec = line(40)
    _, tree = opened(spec, [{names[39]: "s0"}])
    tree.posterior(names[20])
    evidence = {names[39]: "s0"}
    # The first two findings depend on each other, and both cross the edges from 10 to 20.
    for k in (10, 5, 27):
        before, evidence[names[k]] = tree.messages_passed, "s1"
        tree.observe({names[k]: "s1"})
        unrolled.assert_close(
            tree.posterior(names[20]), unrolled.posterior(spec, [evidence], [names[20]])[names[20]], 1e-12
        )
        assert tree.messages_passed - before == abs(20 - k)


def test_two_dependent_soft_findings_that_cross_one_edge_both_count():
    names, spec = line(6)
    soft = {"likelihood": {"s0": 0.9, "s1": 0.2}}
    _, tree = opened(spec, [{names[0]: soft}])
    tree.posterior(names[5])
    tree.observe({names[1]: soft})
    tree.observe({names[0]: soft})
    evidence = {names[0]: {"likelihood": {"s0": 0.81, "s1": 0.04}}, names[1]: soft}
    unrolled.assert_close(tree.posterior(names[5]), unrolled.posterior(spec, [evidence], [names[5]])[names[5]], 1e-12)


@pytest.mark.parametrize(
    ("evidence", "message"),
    [
        ({"duty": "heavy"}, "duty='heavy' contradicts duty='light'"),
        ({"temperature": 70}, "temperature=70 contradicts temperature=66.0"),
        ({"health": "ok"}, "probability zero"),
        ({"health": "broken"}, "not one of its states"),
        ({"helth": "ok"}, "Did you mean 'health'"),
        ({"vibration": float("inf")}, "infinite"),
    ],
)
def test_contradicting_or_bad_evidence_is_an_error_and_adds_nothing(evidence, message):
    _, tree = opened(models.pump(), [{"health": "worn"}, {"duty": "light", "temperature": 66}])
    before = tree.posterior("health")
    with pytest.raises(streamdbn.EvidenceError, match=message):
        tree.observe(evidence)
    tree.observe({"duty": "light", "temperature": 66})
    assert tree.posterior("health") == before


def test_bad_queries_are_named():
    names, spec = line(20)
    operator, tree = opened(spec, [{names[0]: "s1"}])
    with pytest.raises(streamdbn.EvidenceError, match="1,048,576 cells"):
        tree.joint(names)
    with pytest.raises(streamdbn.EvidenceError, match="'q' has no open slice"):
        operator.tree("q")


def test_what_if_evidence_on_a_derived_feature_is_refused():
    step = {
        "feature": {"of": "temperature", "change": True},
        "parents": ["health"],
        "gaussian": {"mean": [0, 1, 5], "sd": 2},
    }
    operator = models.operator(models.pump(step=step))
    operator.process([{"entity": "p", "time": 0, "temperature": 60}, {"entity": "p", "time": 1, "vibration": 1}])
    tree = operator.tree("p")
    with pytest.raises(streamdbn.EvidenceError, match="computed from the readings of temperature"):
        tree.posterior("health", given={"step": 9})
    expected = operator.process({"entity": "p", "time": 1, "temperature": 69}).posteriors[-1]["posterior"]["health"]
    assert tree.posterior("health", given={"temperature": 69}) == pytest.approx(expected, abs=1e-9)


def test_a_look_changes_no_state():
    operator = models.operator(models.pump(), publish={"when": "slice"})
    operator.process({"entity": "p", "time": t, "temperature": 60} for t in range(6))
    operator.take_changes()
    before = operator.save()
    operator.tree("p")
    assert operator.take_changes()[0] == {}
    assert operator.save() == before
