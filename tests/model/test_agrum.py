"""Two-slice and unrolled networks, through pyAgrum."""

import itertools
import sys

import numpy as np
import pyagrum
import pytest
from pyagrum.ktbn import KTBN

import streamdbn


def two_slices():
    pyagrum.initRandom(1)
    return pyagrum.fastBN("a0[3]->b0->c0;a0->at[3]->bt->ct;b0->bt;c0->at")


def unroll(slices):
    source, network = two_slices(), pyagrum.BayesNet()
    for t, name in itertools.product(range(slices), "abc"):
        table, ages = source.cpt(name + ("t" if t else "0")), {"0": max(t - 1, 0), "t": t}
        network.add(f"{name}{t}", table.variable(0).domainSize())
        for parent in table.names[1:]:
            network.addArc(f"{parent[0]}{ages[parent[1]]}", f"{name}{t}")
        network.cpt(f"{name}{t}").fillWith(table.toarray().ravel().tolist())
    return network


def assert_smooths_like(model, network, node, sensor, seen, tolerance=1e-12):
    oracle = pyagrum.LazyPropagation(network)
    oracle.setEvidence({node(sensor, t): state for t, state in enumerate(seen)})
    result = streamdbn.Engine(model, list(model.variables)).smooth({sensor: [seen]})
    for name, found in result.posterior.items():
        expected = [oracle.posterior(node(name, t)).toarray() for t in range(len(seen))]
        np.testing.assert_allclose(found[0], expected, atol=tolerance)


@pytest.mark.parametrize("slices", [None, 2, 3, 12])
@pytest.mark.parametrize("suffix", [None, ".bif", ".net"])
def test_two_slices_or_more_as_an_object_or_a_file_infer_as_pyagrum_does(tmp_path, slices, suffix):
    source = unroll(slices) if slices else two_slices()
    if suffix:
        pyagrum.saveBN(source, str(tmp_path / f"model{suffix}"))
    model = streamdbn.load_model(tmp_path / f"model{suffix}" if suffix else source)
    assert (sorted(model.variables), model.steady_age) == (["a", "b", "c"], 1)
    assert_smooths_like(model, unroll(5), "{}{}".format, "c", [0, 1, 1, 0, 1], 1e-5 if suffix else 1e-12)


def test_a_ktbn_keeps_its_second_order_and_its_static_variable():
    pyagrum.initRandom(2)
    template = KTBN(3)
    template.addAtemporal(pyagrum.RangeVariable("site", "", 0, 1))
    for name in "xy":
        template.addTemporal(pyagrum.RangeVariable(name, "", 0, 2))
    for arc in ["x[0] x[1]", "x[0] x[2]", "x[1] x[2]", "site x[2]", "x[0] y[0]", "x[1] y[1]", "x[2] y[2]"]:
        template.addArc(*arc.split())
    template.generateCPTs()

    def node(name, t):
        return name if name == "site" else f"{name}[{t}]"

    assert_smooths_like(streamdbn.load_model(template), template.unroll(6), node, "y", [0, 2, 1, 1, 0, 2])


def test_water_has_the_numbers_of_the_model_file(public):
    found, expected = (streamdbn.load_model(public / name) for name in ("formats/water.bif", "models/water.yaml"))
    assert sorted(found.variables) == sorted(expected.hidden)
    for name, variable in found.variables.items():
        for distribution, wanted in zip(variable.distributions, expected.variables[name].distributions, strict=True):
            axes = [*map(wanted.axes.index, distribution.axes), -1]
            np.testing.assert_allclose(distribution.probabilities, wanted.probabilities.transpose(axes), atol=1e-12)


def test_hugins_unrolling_infers_as_pyagrum_does(public):
    path = public / "formats/cajamar.expanded.net"
    model, network = streamdbn.load_model(path), pyagrum.loadBN(str(path))
    assert_smooths_like(model, network, "T{1}.{0}".format, "DEBT", [0, 2, 1, 1, 0, 2], 1e-5)


@pytest.mark.parametrize(
    ("structure", "message"),
    [
        ("rain->wet", "do not show two or more slices"),
        ("a_0->a_1;odour_0;odor_1", "odor_1, odour_0: not in each of the slices 0, 1"),
        ("at->a0", "the arc from at to a0 leads to an earlier slice"),
        ("a0->at;a0->site", "the arc from a0 to site"),
        ("a0[2]->at[3]", r"a0 has the states \[0, 1\], but at has \[0, 1, 2\]"),
        ("a0->at;a", "a has no slice in its name"),
    ],
)
def test_a_network_that_is_not_dynamic_is_refused_by_name(structure, message):
    with pytest.raises(streamdbn.ModelError, match=message):
        streamdbn.load_model(pyagrum.fastBN(structure))


def test_static_nodes_and_tables_that_keep_changing_are_reported(caplog):
    streamdbn.load_model(pyagrum.fastBN("a_0->a_1->a_2;site->a_0"))
    assert "static, since their names show no slice: site" in caplog.text
    assert "a_1 and a_2 differ" in caplog.text


def test_a_broken_file_another_object_and_a_missing_pyagrum_are_explained(tmp_path, monkeypatch):
    path = tmp_path / "model.bif"
    path.write_text("network x { variable")
    with pytest.raises(streamdbn.ModelError, match="pyAgrum cannot read it"):
        streamdbn.load_model(path)
    with pytest.raises(streamdbn.ModelError, match="use build_model"):
        streamdbn.load_model({"variables": {}})
    monkeypatch.setitem(sys.modules, "pyagrum", None)
    with pytest.raises(streamdbn.ModelError, match=r"pip install pyagrum"):
        streamdbn.load_model(path)
