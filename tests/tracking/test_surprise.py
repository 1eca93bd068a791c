import numpy as np
import pytest
from scipy import stats

import streamdbn
from tests.support import models, unrolled
from tests.support.contract import with_features
from tests.support.evidence import sampled


def surprises(spec, evidence, name):
    """In the last slice: the reading's surprise for each state of the parents, and the posterior of those."""
    entry, t = spec["variables"][name], len(evidence) - 1
    law, reading = unrolled.law_at(entry, t), evidence[-1][name]
    if "table" in law:
        table = np.array(law["table"])
        with np.errstate(divide="ignore"):
            excess = -np.log(table[..., entry["states"].index(reading)]) - stats.entropy(table, axis=-1)
    elif own := law.get("gaussian"):
        excess = -(density := stats.norm(own["mean"], own["sd"])).logpdf(reading) - density.entropy()
    else:
        own = law["student_t"]
        excess = -(density := stats.t(own["df"], own["mean"], own["scale"])).logpdf(reading) - density.entropy()
    return np.minimum(excess, 10), unrolled.joint(spec, evidence, law["parents"])


@pytest.mark.parametrize("seed", range(12))
def test_a_score_is_the_moving_average_of_the_surprise_under_the_posterior(seed):
    spec = models.random_model(seed, {"default": "s1"} if seed % 3 == 0 else None)
    spec = models.with_features(spec, seed) if seed % 2 else spec
    readings = [
        {k: v for k, v in found.items() if k != "z"} | {"y1": 0.1 * t} for t, found in enumerate(sampled(spec, 8, seed))
    ]
    operator = models.operator(
        spec, surprise={"memory": 3}, inference={"sectioning": ["auto", "backward"][seed // 2 % 2]}
    )
    order = [0, 1, 3, 2, 4, 6, 7, 5]
    published = operator.process({"entity": "e", "time": t, **readings[t]} for t in order).posteriors
    last, evidence = {record["slice"]: record["surprise"] for record in published}, with_features(spec, readings)
    scores = dict.fromkeys(last[0]["sensors"], 0.0)
    assert {"d", "y0", "y1"} <= set(scores)
    for t, found in enumerate(evidence):
        for name in (name for name in scores if isinstance(found.get(name), float | str)):
            excess, posterior = surprises(spec, evidence[: t + 1], name)
            scores[name] += (float((excess * posterior).sum()) - scores[name]) / 3
        overall = max(*scores.values(), sum(scores.values()) / len(scores) ** 0.5)
        unrolled.assert_close(last[t], {"overall": overall, "sensors": scores})


def run(change=lambda readings: None, **surprise):
    model = streamdbn.build_model(models.pump())
    readings = streamdbn.sample(model, 30, 200, 1)
    change(readings)
    records = [
        {"entity": str(e), "time": t} | {name: readings[name][e, t] for name in ("vibration", "temperature")}
        for e in range(30)
        for t in range(200)
    ]
    return [
        each["surprise"]
        for each in models.operator(models.pump(), surprise=surprise or True).process(records).posteriors
    ]


def test_wear_is_no_surprise():
    scores = run()
    assert max(each["overall"] for each in scores) < 1
    assert abs(np.mean([list(each["sensors"].values()) for each in scores])) < 0.05


def test_a_sensor_stuck_at_a_normal_value_is_named():
    def stick(readings):
        readings["temperature"][:, 20:] = readings["temperature"][:, 19:20]

    for each in run(stick)[39::200]:
        assert each["overall"] >= each["sensors"]["temperature"] > 2 > each["sensors"]["vibration"]
    assert np.median([each["overall"] for each in run(stick, stuck=0)[39::200]]) < 1


def test_the_wrong_model_is_seen_and_one_wild_reading_is_not():
    def other_machine(readings):
        readings["temperature"] -= 45

    def spike(readings):
        readings["vibration"][:, 5] = 49

    assert min(each["overall"] for each in run(other_machine)[60::200]) > 2
    assert max(each["overall"] for each in run(spike)[5::200]) < 1


def test_an_unknown_sensor_is_refused():
    with pytest.raises(streamdbn.ConfigError, match="'health' is not a sensor"):
        models.operator(models.pump(), surprise={"sensors": "health"})
