"""The two papers' figures beside ours."""

import json
import time

import numpy as np

import streamdbn
from benchmarks import interfaces, workloads
from benchmarks.elimination import ConstrainedElimination
from benchmarks.pages import table
from benchmarks.timing import best_time
from streamdbn.compiler import compare_methods, compile_template
from tests.support import models

REPORT = {
    "kjaerulff": {"backward": "168", "forward": "136"},
    "slim": {"backward": "at least 2,048", "forward": "1,176", "approximate": "392"},
}
_METHODS = {
    "backward": "Backward interface",
    "forward": "Forward interface",
    "approximate": "Several linkages, not exact",
}


def state_spaces():
    columns = []
    for name, reported in REPORT.items():
        model = streamdbn.load_model(workloads.model_path(name))
        ours = {each.sectioning.method: each.steady.tree.state_space for each in compare_methods(model)}
        auto = compile_template(model)
        assert auto.sectioning.exact
        columns.append([*(reported.get(method, "") for method in _METHODS), ""])
        columns.append([*(f"{ours[method]:,}" for method in _METHODS), f"**{auto.steady.tree.state_space:,}**"])
    headings = ["Sectioning", "Figure 2: report", "streamdbn", "Figure 8: report", "streamdbn"]
    return table(headings, zip([*_METHODS.values(), "`auto`, exact"], *columns, strict=True))


def dummies():
    rows = []
    for each in compare_methods(streamdbn.build_model(models.voting(6)))[:4]:
        rows.append(
            [each.sectioning.method, len(each.interface), f"{each.belief_cells:,}", f"{each.steady.tree.state_space:,}"]
        )
    return table(["Sectioning", "Interface variables", "Belief cells", "Total state space"], rows)


def baseline(seed, slices=200):
    rows = []
    for name in REPORT:
        model = streamdbn.load_model(workloads.model_path(name))
        drawn, observed = streamdbn.sample(model, 1, slices, seed), list(model.variables)[1::4]
        engine, elimination, began = (
            streamdbn.Engine(model, model.variables),
            ConstrainedElimination(model),
            time.perf_counter(),
        )
        for t in range(slices):
            posteriors = elimination.step({each: int(drawn[each][0, t]) for each in observed})
        slow = time.perf_counter() - began
        quick, result = best_time(engine.filter, {each: drawn[each] for each in observed})
        assert all(np.abs(result.posterior[each][0, -1] - posteriors[each]).max() < 1e-9 for each in posteriors)
        rows.append(
            [name, f"{elimination.state_space:,}", f"{slow / slices * 1e6:,.0f}", f"{quick / slices * 1e6:.1f}"]
        )
    return table(["Model", "Elimination: total state space", "Elimination: µs a slice", "Template: µs a slice"], rows)


def batmobile(directory, seed):
    model = streamdbn.load_model(workloads.model_path("bat"))
    seconds, _ = best_time(streamdbn.Engine(model).filter, workloads.readings(model, 16, 100, seed))
    config = directory / "bat.json"
    config.write_text(json.dumps({"model": str(workloads.model_path("bat")), "time": {"slice": "step"}}))
    interfaces.timed(
        "simulate", config, "--entities", 1, "--slices", 3000, "--seed", seed, "-o", directory / "bat.jsonl"
    )
    replayed = interfaces.timed("replay", config, directory / "bat.jsonl")
    rows = [
        ["`replay`, one entity, 3,000 slices, start-up included", f"{3000 / replayed:,.0f}"],
        ["`Engine.filter`, 16 entities", f"{1600 / seconds:,.0f}"],
    ]
    return table(["BATmobile, exact, one core", "Slices a second"], rows)


def thrift(seed, count=1000):
    """A slice that is a random tree, where each variable's parent is one of the 100 before it."""
    random, names = np.random.default_rng(seed), [f"x{k:04}" for k in range(count)]
    parents = {
        name: [names[random.integers(max(k - 100, 0), k)] if k else f"{name}@t-1"] for k, name in enumerate(names)
    }
    began = time.perf_counter()
    operator = models.operator(
        models.with_numbers(dict.fromkeys(names, 3), parents, seed), publish={"variables": names[:1]}
    )
    compiling = time.perf_counter() - began
    operator.process({"entity": "e", "time": t, names[t]: "s0"} for t in range(2))

    def ask(variables):
        tree = operator.tree("e")
        tree.observe({names[-1]: "s1"})
        return [tree.posterior(name) for name in variables], tree.messages_passed

    rows = []
    for label, variables in [
        ("One variable", names[500:501]),
        ("Ten variables", names[50::100]),
        ("Every variable", names),
    ]:
        seconds, (_, messages) = best_time(ask, variables)
        rows.append([label, f"{messages:,}", f"{seconds * 1000:.1f}"])
    cliques = len(
        compile_template(
            streamdbn.build_model(models.with_numbers(dict.fromkeys(names, 3), parents, seed))
        ).steady.tree.cliques
    )
    note = (
        f"\n\nA full propagation passes {2 * (cliques - 1):,} messages. Compiling the operator took {compiling:.1f} s."
    )
    return table(["Asked, after one new finding", "Messages", "Milliseconds"], rows) + note
