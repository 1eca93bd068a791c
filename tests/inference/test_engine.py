import numpy as np
import pyagrum
import pytest

import streamdbn
from streamdbn.inference import sweeps
from tests.support import models, unrolled
from tests.support.evidence import as_arrays, sampled

METHODS = ["auto", "forward", "backward", "cut", "dummies", "linkages"]
MODE = {"default": "s0"}
SPECS = {f"random{seed}": models.random_model(seed, MODE if seed % 4 == 3 else None) for seed in range(16)}
SPECS |= {"voting": models.voting(), "subsystems": models.subsystems(3), "site": models.subsystems(3, True)}


def engine_for(spec, **options):
    return streamdbn.Engine(streamdbn.build_model(spec), models.discrete(spec), **options)


@pytest.mark.mostly_slow
@pytest.mark.parametrize("name", SPECS)
def test_every_sectioning_filters_and_smooths_as_the_unrolled_network_does(name):
    spec, slices = SPECS[name], 6
    evidence, names = sampled(spec, slices, seed=1), models.discrete(spec)
    filtered = {v: [unrolled.joint(spec, evidence[: t + 1], [v]) for t in range(slices)] for v in names}
    smoothed = {v: [unrolled.joint(spec, evidence, [v], t) for t in range(slices)] for v in names}
    likelihoods = [unrolled.slice_log_likelihood(spec, evidence[: t + 1]) for t in range(slices)]
    for method in METHODS:
        engine, readings = engine_for(spec, sectioning=method), as_arrays(spec, [evidence])
        for result, expected in [(engine.filter(readings), filtered), (engine.smooth(readings), smoothed)]:
            np.testing.assert_allclose(result.log_likelihood[0], likelihoods, atol=1e-11, err_msg=method)
            for variable in names:
                np.testing.assert_allclose(
                    result.posterior[variable][0], expected[variable], atol=1e-12, err_msg=method
                )


@pytest.mark.mostly_slow
@pytest.mark.parametrize("name", SPECS)
def test_the_most_likely_path_scores_the_maximum_of_the_unrolled_network(name):
    spec = SPECS[name]
    model, evidence = streamdbn.build_model(spec), sampled(spec, 5, seed=2)
    decoded = sorted({*model.hidden, *(each for each, variable in model.variables.items() if variable.static)})
    best = float(unrolled.eliminate(spec, unrolled.factors(spec, evidence), maximised=decoded))
    for method in METHODS:
        paths = streamdbn.Engine(model, decoded, sectioning=method).most_likely(as_arrays(spec, [evidence]))
        clamps = [
            (
                [unrolled.node(spec, each, t)],
                np.where(np.arange(len(model.variables[each].states)) == state, 0, -np.inf),
            )
            for each in decoded
            for t, state in enumerate(paths.states[each][0])
        ]
        assert unrolled.eliminate(spec, unrolled.factors(spec, evidence) + clamps) == pytest.approx(best, abs=1e-10), (
            method
        )
        assert paths.log_probability[0] == pytest.approx(best, abs=1e-10), method


def test_a_path_among_ties_is_one_that_can_happen():
    swap = {"states": ["a", "b"], "parents": ["x@t-1"], "table": [[0, 1], [1, 0]], "initial": {"table": [0.5, 0.5]}}
    spec = {"variables": {"x": swap, "y": {"parents": ["x"], "gaussian": {"mean": [0, 0], "sd": 1}}}}
    (path,) = engine_for(spec).most_likely({"y": np.zeros((1, 70))}).states["x"]
    assert (path[1:] != path[:-1]).all()


@pytest.mark.parametrize("seed", range(4))
def test_filtering_agrees_with_pyagrum(seed):
    parents = {"a": ["k", "a@t-1"], "b": ["a", "b@t-2"], "c": ["a@t-1", "b@t-1", "c@t-1"], "d": ["b", "c"]}
    spec, slices = models.with_numbers({"k": 2, "a": 3, "b": 2, "c": 2, "d": 3}, parents, seed, ["k"], zeros=0.2), 7
    network, evidence = pyagrum.BayesNet(), sampled(spec, slices, seed, hidden=0)
    tables = unrolled.factors(spec, [{}] * slices)
    for nodes, table in tables:
        network.add(
            pyagrum.LabelizedVariable("{}_{}".format(*nodes[-1]), "", [f"s{k}" for k in range(table.shape[-1])])
        )
    for nodes, table in tables:
        *parent_names, own = ("{}_{}".format(*each) for each in nodes)
        for parent in reversed(parent_names):
            network.addArc(parent, own)
        network.cpt(own).fillWith(np.exp(table).ravel().tolist())
    result, inference = engine_for(spec).filter(as_arrays(spec, [evidence])), pyagrum.LazyPropagation(network)
    for t, found in enumerate(evidence):
        if value := found.get("d"):
            inference.addEvidence(f"d_{t}", list(value["likelihood"].values()) if isinstance(value, dict) else value)
        for name in "abc":
            np.testing.assert_allclose(
                result.posterior[name][0, t], inference.posterior(f"{name}_{t}").toarray(), atol=1e-12
            )


@pytest.mark.parametrize("name", ["random1", "random3", "random6", "site"])
def test_an_entity_gets_the_same_bytes_alone_and_among_others(name):
    spec = SPECS[name]
    engine, readings = engine_for(spec), as_arrays(spec, [sampled(spec, 70, seed) for seed in range(23)])
    for method in (engine.filter, engine.smooth):
        together = method(readings)
        for entity in (0, 15, 22):
            alone = method({key: array[entity : entity + 1] for key, array in readings.items()})
            assert alone.log_likelihood.tobytes() == together.log_likelihood[entity].tobytes()
            assert all(alone.posterior[v].tobytes() == together.posterior[v][entity].tobytes() for v in alone.posterior)
    paths, alone = (
        engine.most_likely(readings),
        engine.most_likely({key: array[7:8] for key, array in readings.items()}),
    )
    assert all((alone.states[v][0] == paths.states[v][7]).all() for v in alone.states)


def test_the_layout_and_type_of_an_array_make_no_difference():
    engine, readings = engine_for(models.pump()), np.random.default_rng(0).integers(55, 80, (5, 40))
    expected = engine.filter({"temperature": readings.astype(float)}).log_likelihood
    for given in (
        readings,
        readings.tolist(),
        np.asfortranarray(readings, float),
        readings[:, ::-1].astype(float)[:, ::-1],
    ):
        assert (engine.filter({"temperature": given}).log_likelihood == expected).all()


def test_sentinels_invalid_and_masked_readings_are_missing():
    engine = engine_for(models.pump())
    expected = engine.filter({"vibration": [[2, np.nan, np.nan, 3]]}).posterior["health"]
    masked = np.ma.array([[2, 5, 5, 3]], mask=[[0, 1, 1, 0]])
    for given in ([[2, 8.88, 51, 3]], np.array([[2, 8.88, -1, 3]], np.float32), masked):
        assert (engine.filter({"vibration": given}).posterior["health"] == expected).all()


@pytest.mark.parametrize("shape", [(0, 5), (3, 0)])
def test_empty_arrays_give_empty_results(shape):
    engine = engine_for(models.pump())
    assert engine.smooth({"temperature": np.zeros(shape)}).posterior["health"].shape == (*shape, 3)
    assert engine.most_likely({"temperature": np.zeros(shape)}).states["duty"].shape == shape


@pytest.mark.parametrize(
    ("readings", "message"),
    [
        ({}, "No readings"),
        ({"temprature": [[1]]}, "Did you mean 'temperature'"),
        ({"temperature": [1, 2]}, r"shape \(2,\).*readings\[None\]"),
        ({"temperature": [[1, 2]], "vibration": [[1]]}, "differ in shape"),
        ({"temperature": [[60, np.inf]]}, "Entity 0, slice 1: temperature is infinite"),
        ({"temperature": [[60], [3e38]]}, "Entity 1, slice 0: temperature = 3e.38 is too far.*`valid`"),
        ({"health": [[3]]}, "health = 3 is not the index of a state"),
        ({"health": [[0.5]]}, "health = 0.5 is not the index"),
        ({"health": [["ok"]]}, "not an array of numbers"),
        ({"health": [[[0, 0, 0]]]}, "not all zero"),
        ({"health": [[1, 0]]}, "Entity 0, slice 1: the evidence has probability zero"),
    ],
)
def test_bad_readings_are_named(readings, message):
    with pytest.raises(streamdbn.EvidenceError, match=message):
        engine_for(models.pump()).filter(readings)


@pytest.mark.parametrize("seed", range(16))
def test_a_lone_long_sequence_gives_the_same_bits_as_one_of_many(seed):
    spec = models.subsystems(3, True) if seed == 0 else models.random_model(seed, MODE if seed % 4 == 3 else None)
    readings = as_arrays(spec, [sampled(spec, 101, seed, hidden=0.1 * (seed % 2))])
    many = {name: np.repeat(values, 16, axis=0) for name, values in readings.items()}
    engine = streamdbn.Engine(
        streamdbn.build_model(spec), models.discrete(spec), sectioning=["auto", "backward"][seed // 8]
    )
    for method in (engine.filter, engine.smooth):
        alone, together = method(readings), method(many)
        assert np.array_equal(alone.log_likelihood[0], together.log_likelihood[5])
        assert all(np.array_equal(alone.posterior[name][0], together.posterior[name][5]) for name in alone.posterior)


def remembering(feature):
    """A regime that is seldom reported, a chain that never forgets, a static variable, and a feature."""
    parents = {"x": ["kind", "mode", "x@t-1"], "y": ["x", "mode"], "z": ["x", "kind"]}
    spec = {"variables": {"mode": {"states": ["low", "high"], "regime": {"default": "high"}}}}
    spec["variables"]["kind"] = {"states": ["a", "b"], "static": True, "table": [0.4, 0.6]}
    moves = [[[[1 - p, p], [0, 1]] for p in own] for own in ([0.001, 0.01], [0.002, 0.02])]
    spec["variables"]["x"] = {"states": 2, "parents": parents["x"], "table": moves, "initial": {"table": [1, 0]}}
    spec["variables"]["y"] = {"parents": parents["y"], "gaussian": {"mean": [[0, 1], [0.2, 1.5]], "sd": 1}}
    spec["variables"]["z"] = {
        "parents": parents["z"],
        "student_t": {"mean": [[0, 0.1], [0.3, 0.2]], "scale": 1, "df": 4},
    } | ({"feature": feature} if feature else {})
    return spec


@pytest.mark.parametrize("sectioning", ["forward", "backward"])
@pytest.mark.parametrize(
    "feature",
    [None, {"baseline": 50}, {"baseline": 50, "trim": True, "average": 5}, {"of": "y", "change": True}],
    ids=["regime alone", "baseline", "trimmed and averaged", "change of another"],
)
def test_stages_give_the_same_bits_as_going_slice_by_slice(feature, sectioning, monkeypatch):
    spec = remembering(feature)
    random = np.random.default_rng(3)
    readings = {name: random.normal(0, 1, (2, 203)) for name in streamdbn.build_model(spec).sensors}
    readings["mode"] = random.integers(2, size=(2, 203)).astype(float)
    for name, values in readings.items():
        values[random.random(values.shape) < (0.9 if name == "mode" else 0.2)] = np.nan
    propagate = sweeps.propagate
    staged = []

    def watched(program, sweep, *rest):
        staged.append(sweep.forward_stages.first_family > 0)
        return propagate(program, sweep, *rest)

    def results():
        engine = streamdbn.Engine(streamdbn.build_model(spec), ["x", "kind", "mode"], sectioning=sectioning)
        found = [engine.filter(readings), engine.smooth(readings)]
        arrays = [array for each in found for array in (each.log_likelihood, *each.posterior.values())]
        return [array.tobytes() for array in (*arrays, *engine.most_likely(readings).states.values())]

    monkeypatch.setattr(sweeps, "propagate", watched)
    in_stages = results()
    monkeypatch.setattr("streamdbn.inference.engine._FEWEST_STAGED_SLICES", 1000)
    assert results() == in_stages
    assert staged == [True] * 4 + [False] * 4


@pytest.mark.parametrize(
    "arrange",
    [np.asfortranarray, lambda array: array[::-1].copy()[::-1], lambda array: array.repeat(2, axis=1)[:, ::2]],
    ids=["by slice", "entities backwards", "with gaps"],
)
def test_each_entity_gets_what_it_would_alone_however_the_arrays_lie_in_memory(arrange):
    engine = engine_for(models.pump())
    drawn = streamdbn.sample(engine.model, 27, 45, 1)
    readings = {name: drawn[name] for name in ("vibration", "temperature")}
    for method in (engine.filter, engine.smooth):
        together = method({name: arrange(values) for name, values in readings.items()})
        for entity in range(27):
            alone = method({name: values[entity, None] for name, values in readings.items()})
            assert np.array_equal(alone.log_likelihood[0], together.log_likelihood[entity])
            assert np.array_equal(alone.posterior["health"][0], together.posterior["health"][entity])


@pytest.mark.parametrize("reading", [1j, 10**400])
def test_a_reading_that_no_float_can_hold_is_refused(reading):
    with pytest.raises(streamdbn.EvidenceError, match="temperature are not an array of numbers"):
        engine_for(models.pump()).filter({"temperature": [[reading]]})


def test_an_engine_says_what_it_takes_for_a_model_and_for_variables():
    with pytest.raises(streamdbn.ModelError, match=r"'pump.yaml' is not a model.*load_model"):
        streamdbn.Engine("pump.yaml")
    for variables in (3, [["health"]]):
        with pytest.raises(streamdbn.ConfigError, match="is not the name of a variable"):
            streamdbn.Engine(streamdbn.build_model(models.pump()), variables)


def test_the_first_bad_reading_of_a_very_long_sequence_is_named():
    readings = np.ones((1, 40_000))
    readings[0, [12_345, 20_200]] = np.inf
    with pytest.raises(streamdbn.EvidenceError, match="Entity 0, slice 12345"):
        engine_for(models.pump()).filter({"temperature": readings})
