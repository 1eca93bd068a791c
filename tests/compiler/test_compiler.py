import json
import math
import os
import subprocess
import sys

import numpy as np
import pytest

import streamdbn
from streamdbn.compiler import Inference, compile_template
from streamdbn.compiler.plan import Planner
from streamdbn.model import Node
from tests.support import models, unrolled
from tests.support.evidence import as_arrays, sampled
from tests.support.places import MODELS


def compiled(spec, **inference):
    return compile_template(
        spec if isinstance(spec, streamdbn.Model) else streamdbn.build_model(spec), Inference(**inference)
    )


def steady_plan(template, names):
    return Planner(template, template.steady_age).forward(template.model.sensors, [(Node(name),) for name in names])


@pytest.mark.parametrize("seed", range(20))
def test_every_tree_has_the_running_intersection_property_and_holds_every_family(seed):
    for subnet in compiled(models.random_model(seed), sectioning=["auto", "backward"][seed % 2]).subnets:
        cliques, parents = [set(clique) for clique in subnet.tree.cliques], subnet.tree.parents
        for index in range(1, len(cliques)):
            assert cliques[index] & set().union(*cliques[:index]) <= cliques[parents[index]]
            assert not cliques[index] <= cliques[parents[index]]
        scopes = [family.scope for family in subnet.families] + [
            each.nodes for each in subnet.backward + subnet.forward
        ]
        assert all(set(scope) <= cliques[subnet.tree.host(scope)] for scope in scopes)


@pytest.mark.parametrize(("name", "most"), [("kjaerulff", 104), ("slim", 920)])
def test_auto_beats_the_reports_total_state_space(name, most):
    template = compiled(streamdbn.load_model(MODELS / f"{name}.yaml"))
    assert template.sectioning.exact
    assert template.steady.tree.state_space <= most


def test_the_interfaces_of_figure_2_are_the_reports():
    model = streamdbn.load_model(MODELS / "kjaerulff.yaml")
    interfaces = [
        {node.name for node in compiled(model, sectioning=method).interface} for method in ("forward", "backward")
    ]
    assert interfaces == [set("adh"), set("acdgh")]


@pytest.mark.slow
def test_a_model_gives_the_same_bytes_in_every_process(tmp_path):
    (tmp_path / "model.json").write_text(json.dumps(models.ladder(7)))
    program = (
        "import streamdbn, sys; model = streamdbn.load_model(sys.argv[1]); engine = streamdbn.Engine(model);"
        "drawn = streamdbn.sample(model, 1, 9); result = engine.smooth({name: drawn[name] for name in model.sensors});"
        "print(engine.template.steady.tree.cliques, [p.tobytes() for p in result.posterior.values()])"
    )
    command = [sys.executable, "-c", program, tmp_path / "model.json"]
    outputs = {subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": seed}) for seed in "123"}
    assert len(outputs) == 1


def test_the_lightest_cut_beats_both_interfaces():
    # One half of the slice has few heads, and the other has few tails.
    wide = [f"w{k}" for k in range(4)]
    fans = [f"f{k}" for k in range(4)]
    parents = {"a": [f"{w}@t-1" for w in wide], "b": ["a", *fans], "y": ["b"]}
    parents |= {w: ["a"] for w in wide} | {f: ["b@t-1"] for f in fans}
    spec = models.with_numbers(dict.fromkeys(["a", "b", *wide, *fans], 2) | {"y": 0}, parents)
    assert compiled(spec, sectioning="cut").interface == (Node("a", -1), Node("b"))
    assert min(compiled(spec, sectioning=method).belief_cells for method in ("forward", "backward")) > 4
    evidence = sampled(spec, 5, 0, hidden=0.2)
    result = streamdbn.Engine(streamdbn.build_model(spec), sectioning="cut").filter(as_arrays(spec, [evidence]))
    np.testing.assert_allclose(result.posterior["w1"][0, -1], unrolled.joint(spec, evidence, ["w1"]), atol=1e-12)


def test_a_dummy_has_one_state_for_each_class_and_is_used_only_where_it_helps():
    plain, dummied = (compiled(models.voting(6), sectioning=method) for method in ("forward", "dummies"))
    assert dummied.sizes[Node("alarm@dummy")] == 2
    assert compiled(models.voting(6)).steady.tree.state_space <= dummied.steady.tree.state_space
    assert dummied.steady.tree.state_space < plain.steady.tree.state_space
    assert not compiled(models.ladder(3), sectioning="dummies").sectioning.dummies


@pytest.mark.parametrize("shared_static", [False, True])
def test_independent_subsystems_cost_is_linear_in_their_number(shared_static):
    templates = [compiled(models.subsystems(count, shared_static)) for count in (15, 30, 60)]
    assert all(template.sectioning.exact for template in templates)
    for cost in (
        lambda t: t.steady.tree.state_space,
        lambda t: t.belief_cells,
        lambda t: steady_plan(t, t.model.hidden).multiply_adds(t.sizes),
    ):
        small, medium, large = map(cost, templates)
        assert medium <= 2.1 * small
        assert large <= 2.1 * medium


def test_thirty_subsystems_under_a_static_variable_are_exact():
    spec = models.subsystems(30, shared_static=True)
    evidence = sampled(spec, 3, 0)
    result = streamdbn.Engine(streamdbn.build_model(spec)).filter(as_arrays(spec, [evidence]))
    factors = unrolled.factors(spec, evidence)
    by_site = np.zeros(2)
    for k in range(30):
        own = [part for part in factors if any(name == f"x{k:02}" for name, _ in part[0])]
        by_site = by_site + unrolled.eliminate(spec, [*own, ([("site", 0)], np.zeros(2))], [("site", 0)])
    by_site += sum(table for nodes, table in factors if nodes == [("site", 0)])
    np.testing.assert_allclose(
        result.posterior["site"][0, -1], np.exp(by_site - np.logaddexp.reduce(by_site)), atol=1e-12
    )
    assert result.log_likelihood.sum() == pytest.approx(np.logaddexp.reduce(by_site))


def test_section_8_is_not_exact_so_auto_does_not_use_it():
    spec = models.ladder(6, seed=3)
    model, evidence = streamdbn.build_model(spec), sampled(spec, 6, 0, hidden=0)
    exact = np.array([[unrolled.joint(spec, evidence[: t + 1], [name]) for name in model.hidden] for t in range(6)])

    def errors(**options):
        result = streamdbn.Engine(model, **options).filter(as_arrays(spec, [evidence]))
        assert result.approximate == bool(options)
        return np.abs(np.stack([result.posterior[name][0] for name in model.hidden], axis=1) - exact).max(axis=(1, 2))

    assert len(compiled(model, approximate="linkages").steady.forward) == 5
    assert errors().max() < 1e-12
    # The first slice's belief does factorise along the linkage tree. Summing it out couples the second's.
    assert errors(approximate="linkages")[:2].max() < 1e-12
    assert errors(approximate="linkages")[2:].min() > 1e-7


def test_the_users_clusters_give_the_boyen_koller_filter_and_every_record_says_so():
    spec = models.ladder(2)
    operator = models.operator(spec, inference={"approximate": "linkages", "clusters": [["x0"], ["x1"]]})
    first, second = operator.process({"entity": "p", "time": t, "y1": 0.5} for t in range(2)).posteriors
    assert first["approximate"] is second["approximate"] is True
    for name in ("x0", "x1"):
        spec["variables"][name]["initial"] = {"table": list(first["posterior"][name].values())}
    unrolled.assert_close(second["posterior"], unrolled.posterior(spec, [{}, {"y1": 0.5}], ["x0", "x1"]))
    with pytest.raises(streamdbn.ConfigError, match="depends on x1, which no cluster holds"):
        compiled(spec, approximate="linkages", clusters=[["x0"]])


def test_fewer_published_variables_need_fewer_messages():
    parents = {"x": ["x@t-1"], "a": ["x"], "b": ["a"], "c": ["b"], "y": ["c"], "barren": ["a"], "leaf": ["barren"]}
    template = compiled(models.with_numbers(dict.fromkeys(parents, 2) | {"y": 0}, parents))
    plans = [
        Planner(template, 1).forward(["y"], [(Node(name),) for name in names])
        for names in (["x"], ["b"], ["leaf", "c"])
    ]
    counts = [len(plan.messages) for plan in plans]
    assert counts == sorted(set(counts))
    for source, target, term in plans[-1].messages:
        assert target in template.steady.tree.neighbours[source]
        assert set(term.scope) <= set(template.steady.tree.separator(source, target))


def test_a_belief_past_the_limit_is_refused_with_its_variables_named():
    with pytest.raises(streamdbn.ModelError, match=r"1,099,511,627,776 numbers.*x0, x1, x10.*approximate: linkages"):
        compiled(models.ladder(40))
    assert compiled(models.ladder(40), approximate="linkages").belief_cells == 39 * 4


def test_a_tree_past_the_limit_is_refused_with_its_largest_clique_named():
    grid = {
        f"g{i}_{j}": [f"g{i - 1}_{j}"] * (i > 0) + [f"g{i}_{j - 1}"] * (j > 0) for i in range(16) for j in range(16)
    }
    with pytest.raises(streamdbn.ModelError, match=r"total state space is .* The largest clique holds g\d"):
        compiled(models.with_numbers(dict.fromkeys(grid, 4), grid))


def test_an_entity_past_the_limit_is_refused():
    assert math.prod([2] * 16) * 16 * 2000 > streamdbn.limits.ENTITY_BYTES
    with pytest.raises(streamdbn.ConfigError, match=r"One active entity would need.*x0.*Lower `publish.smooth`"):
        models.operator(models.ladder(16), publish={"smooth": 1000})
