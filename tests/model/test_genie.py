"""GeNIe's .xdsl: a network made for these tests, and real files against GeNIe's own unrolling."""

import itertools
import random
import re
from xml.etree import ElementTree

import numpy as np
import pyagrum
import pytest

import streamdbn
from streamdbn.model import Node
from tests.support import unrolled

TWO = '<state id="a"/><state id="b"/>'
NETWORK = f"""<?xml version="1.0" encoding="ISO-8859-1"?>
<smile version="1.0" id="made"><nodes>
<cpt id="Sité">{TWO}<probabilities>0.3 0.7</probabilities></cpt>
<cpt id="Start" dynamic="anchor">{TWO}<probabilities>0.6 0.4</probabilities></cpt>
<decision id="Plan">{TWO}</decision>
<cpt id="X" dynamic="plate">{TWO}<parents>Start Sité</parents>
  <probabilities>0.1 0.9 0.2 0.8 0.3 0.7 0.4 0.6</probabilities></cpt>
<deterministic id="Not" dynamic="plate">{TWO}<parents>X</parents><resultingstates>b a</resultingstates></deterministic>
<noisymax id="Y" dynamic="plate">{TWO}<parents>Not</parents><strengths>1 0</strengths>
  <parameters>0.8 0.2 0 1 0.1 0.9</parameters></noisymax>
<cpt id="End" dynamic="terminal">{TWO}<parents>X</parents><probabilities>1 0 0 1</probabilities></cpt>
<utility id="Cost" dynamic="plate"><parents>X</parents><utilities>0 1</utilities></utility>
</nodes><dynamic numslices="5">
<cpt id="X" order="3"><parents>X</parents>
  <probabilities>0.11 0.89 0.22 0.78 0.33 0.67 0.44 0.56 0.55 0.45 0.66 0.34 0.77 0.23 0.88 0.12</probabilities></cpt>
<cpt id="X" order="1"><parents>Not</parents><probabilities>0.5 0.5 0.6 0.4 0.7 0.3 0.8 0.2</probabilities></cpt>
</dynamic></smile>"""


def load(tmp_path, text):
    path = tmp_path / "model.xdsl"
    path.write_bytes(text.encode("latin-1"))
    return streamdbn.load_model(path)


def test_static_anchor_deterministic_and_higher_order_nodes_give_the_posteriors_of_the_model_written_out(tmp_path):
    def rows(*firsts):
        return np.stack([firsts, 1 - np.array(firsts)], -1).reshape([2] * (len(firsts).bit_length())).tolist()

    first_order = {"parents": ["Sité", "Not@t-1"], "table": rows(0.5, 0.6, 0.7, 0.8)}
    variables = {
        "Sité": {"static": True, "table": rows(0.3)},
        "Start": {"static": True, "table": rows(0.6)},
        "X": {
            "parents": ["Sité", "Not@t-1", "X@t-3"],
            "table": rows(0.11, 0.22, 0.33, 0.44, 0.55, 0.66, 0.77, 0.88),
            "initial": [{"parents": ["Start", "Sité"], "table": rows(0.1, 0.2, 0.3, 0.4)}, first_order, first_order],
        },
        "Not": {"parents": ["X"], "table": rows(0.0, 1.0)},
        "Y": {"parents": ["Not"], "table": rows(0.1, 1 - 0.2 * 0.9)},
    }
    spec = {"variables": {name: {"states": ["a", "b"], **entry} for name, entry in variables.items()}}
    seen = [0, 1, 1, 0, 0, 1]
    result = streamdbn.Engine(load(tmp_path, NETWORK), ["X", "Start"]).filter({"Y": [seen]})
    for t, name in itertools.product(range(len(seen)), result.posterior):
        expected = unrolled.joint(spec, [{"Y": "ab"[k]} for k in seen[: t + 1]], [name])
        np.testing.assert_allclose(result.posterior[name][0, t], expected, atol=1e-12)


def test_what_is_left_out_or_assumed_is_reported(tmp_path, caplog):
    assert list(load(tmp_path, NETWORK).variables) == ["Sité", "Start", "Plan", "X", "Not", "Y"]
    assert re.search("utility.*Cost.*terminal.*End.*decision Plan", caplog.text, re.DOTALL)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("noisymax", "noisyadder", "Y is of the type 'noisyadder', which cannot be represented"),
        ("deterministic", "equation", "Not is of the type 'equation'"),
        ("<smile ", '<!DOCTYPE smile [<!ENTITY a "b">]><smile ', "DOCTYPE"),
        ("</smile>", "", "not valid XML"),
        ("ISO-8859-1", "nonsense", "not valid XML"),
        ("smile", "html", "outermost element is 'html'"),
        (' dynamic="plate"', "", "no node is in the temporal plate"),
        ("0.3 0.7<", "0.3<", "<probabilities> of Sité has 1 entries, where its states and parents need 2"),
        ("0.3 0.7<", "0,3 0,7<", "<probabilities> of Sité: .*'0,3'"),
        ("0.3 0.7<", "0.3 0.3<", "Sité.table: the row sums to 0.6"),
        (">1 0</strengths", ">1 1</strengths", "does not list each state of Not once"),
        (">b a<", ">b c<", "Not results in 'c'"),
        ('order="1"', 'order="3"', "Use each order once"),
        ('order="1"', 'order="2"', "X has the anchor parent Start, but no table for slice 1"),
        ('id="X" order="1"', 'id="Start" order="1"', "'Start', which is not in the plate"),
        ("<parents>Not</parents><str", "<parents>End</parents><str", "Y has the parent 'End'"),
        ('id="Plan"', 'id="X"', "two nodes are called 'X'"),
    ],
)
def test_a_fault_is_refused_by_name(tmp_path, old, new, message):
    with pytest.raises(streamdbn.ModelError, match=f"model.xdsl: .*{message}"):
        load(tmp_path, NETWORK.replace(old, new))


@pytest.mark.parametrize("seed", range(4))
def test_a_mangled_file_is_loaded_or_refused_but_never_crashes(tmp_path, seed):
    chance, pieces, refused = random.Random(seed), re.findall(r"[\w.]+|\W", NETWORK), 0
    words = [k for k, piece in enumerate(pieces) if piece[0].isalnum()]
    for _ in range(300):
        mangled = list(pieces)
        for k in chance.sample(words, chance.randint(1, 2)):
            mangled[k] = chance.choice([pieces[chance.choice(words)], "", "nan", "-1", "1e999", "9" * 5000, "X X"])
        try:
            load(tmp_path, "".join(mangled))
        except streamdbn.ModelError:
            refused += 1
    assert 0 < refused < 300


def enumerated_table(node, sizes):
    """A node of GeNIe's unrolling. Noisy-MAX is worked out from every combination of its causes' outcomes."""
    shape, count = [sizes[parent] for parent in node.findtext("parents", "").split()], sizes[node.get("id")]
    if node.tag == "cpt":
        return np.array(node.findtext("probabilities").split(), float).reshape(*shape, count)
    rows = np.array(node.findtext("parameters").split(), float).reshape(-1, count)
    strengths, table = list(map(int, node.findtext("strengths").split())), np.zeros([*shape, count])
    for cell in np.ndindex(*shape):
        causes = [rows[strengths.index(state, sum(shape[:k]))] for k, state in enumerate(cell)] + [rows[-1]]
        for outcomes in itertools.product(range(count), repeat=len(causes)):
            table[(*cell, min(outcomes))] += np.prod([row[k] for row, k in zip(causes, outcomes, strict=True)])
    return table


def test_the_vehicle_gives_what_pyagrum_infers_from_genies_own_unrolling(public):
    nodes = ElementTree.parse(public / "formats/vehicle_noisymax.unrolled.xdsl").find("nodes")
    sizes, network = {node.get("id"): len(node.findall("state")) for node in nodes}, pyagrum.BayesNet()
    for node in (node for node in nodes if node.tag != "utility"):
        name = node.get("id")
        network.add(name, sizes[name])
        for parent in reversed([] if node.tag == "decision" else node.findtext("parents", "").split()):
            network.addArc(parent, name)
        table = np.ones(3) / 3 if node.tag == "decision" else enumerated_table(node, sizes)
        network.cpt(name).fillWith(table.ravel().tolist())
    readings, suffixes = (
        {"Comando": [1, 0, 2, 2, 1], "Sensore_Posizione": [1, 1, 0, 2, 2]},
        ["", "_1", "_2", "_3", "_4"],
    )
    oracle = pyagrum.LazyPropagation(network)
    oracle.setEvidence({name + s: row[t] for name, row in readings.items() for t, s in enumerate(suffixes)})
    model = streamdbn.load_model(public / "formats/vehicle_noisymax.xdsl")
    result = streamdbn.Engine(model).smooth({name: [row] for name, row in readings.items()})
    assert len(result.posterior) == 5
    for name, found in result.posterior.items():
        np.testing.assert_allclose(found[0], [oracle.posterior(name + s).toarray() for s in suffixes], atol=1e-12)


def test_a_decision_holds_across_a_long_gap_in_a_stream(public):
    model = streamdbn.load_model(public / "formats/vehicle_noisymax.xdsl")
    operator = streamdbn.Operator({"model": model, "time": {"slice": "step"}})
    reports = [{"time": 0, "Comando": "destra"}, {"time": 99, "Comando": "sinistra"}]
    _, record = operator.process({"entity": "car", **report} for report in reports).posteriors
    expected = streamdbn.Engine(model).filter({"Comando": [[2] * 99 + [0]]}).posterior["Posizione"][0, -1]
    np.testing.assert_allclose(list(record["posterior"]["Posizione"].values()), expected, atol=1e-12)


def test_the_latch_remembers_as_its_authors_comment_says(public):
    model = streamdbn.load_model(public / "formats/rs_latch.xdsl")
    true_at = {"S": 3, "R": 7}
    result = streamdbn.Engine(model).filter({name: [np.arange(10) != t] for name, t in true_at.items()})
    assert result.posterior["NOR1"][0, :, 0].round(12).tolist() == [0, 0, 0, 1, 1, 1, 1, 0, 0, 0]


def test_the_ships_tables_mean_what_their_names_say_and_its_size_is_refused(public):
    model = streamdbn.load_model(public / "formats/ship_intention_two_ships.xdsl")
    (safe,) = model.variables["safe_distance_at_CPA_towards_ship0"].distributions
    assert safe.parents == (Node("intention_safe_distance"), Node("distance_at_cpa_towards_ship0"))
    wanted, actual = np.indices([30, 30])
    assert (safe.probabilities[..., 1] == (actual > wanted))[actual != wanted].all()
    with pytest.raises(streamdbn.ModelError, match="past the limit"):
        streamdbn.Engine(model)
