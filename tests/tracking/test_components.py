"""A reset of one component, against the unrolled network in which each new part has variables of its own."""

import copy
import itertools
import random

import numpy as np
import pytest

import streamdbn
from streamdbn.errors import ConfigError, ModelError
from streamdbn.model import build_model
from tests.support import gaussian_unrolled, models, unrolled

DAY = 86_400
START = 20_000 * DAY
CHAIN = [[0.9, 0.1, 0], [0, 0.8, 0.2], [0, 0, 1]]
FAST = [[0.6, 0.4, 0], [0, 0.5, 0.5], [0, 0, 1]]
STATES = ["ok", "worn", "failed"]
PUMP = {
    "components": {"bearing": ["bearing"], "seal": ["seal", "pace"]},
    "variables": {
        "site": {"states": ["dry", "wet"], "static": True, "table": [0.6, 0.4]},
        "pace": {"states": ["slow", "fast"], "static": True, "parents": ["site"], "table": [[0.8, 0.2], [0.3, 0.7]]},
        "seal": {
            "states": STATES,
            "parents": ["pace", "seal@t-1"],
            "table": [CHAIN, FAST],
            "initial": {"parents": ["site"], "table": [[1, 0, 0], [0.9, 0.1, 0]]},
        },
        "bearing": {
            "states": STATES,
            "parents": ["bearing@t-1", "bearing@t-2"],
            "table": [CHAIN, [[0.2, 0.7, 0.1], [0, 0.7, 0.3], [0, 0, 1]], FAST],
            "initial": [{"table": [0.95, 0.05, 0]}, {"parents": ["bearing@t-1"], "table": FAST}],
        },
        "vibration": {"parents": ["bearing"], "gaussian": {"mean": [1, 2, 4], "sd": 0.7}},
        "pressure": {"parents": ["seal"], "gaussian": {"mean": [8, 7, 5], "sd": 0.7}},
        "heat": {"parents": ["seal", "bearing"], "gaussian": {"mean": [[0, 1, 2], [1, 2, 3], [2, 3, 4]], "sd": 1}},
    },
}
DRIFTING = {
    "components": {"seal": ["wear", "rate"]},
    "variables": {
        "offset": {"static": True, "gaussian": {"mean": 0, "sd": 2}},
        "rate": {"static": True, "gaussian": {"mean": 0.1, "sd": 0.05}},
        "wear": {
            "parents": ["rate", "wear@t-1"],
            "gaussian": {"mean": 0, "weights": {"rate": 1, "wear@t-1": 1}, "sd": 0.02},
            "initial": {"gaussian": {"mean": 0, "sd": 0.1}},
        },
        "heat": {
            "parents": ["offset", "wear"],
            "gaussian": {"mean": 1, "weights": {"offset": 1, "wear": 3}, "sd": 0.3},
        },
    },
}


def unrolled_by_hand(spec, slices, renewals):
    """A network of one slice, with a static variable for each node. `renewals` has the slices of each component's."""
    owners = {name: component for component, names in spec["components"].items() for name in names}

    def born(name, t):
        return max([0, *(each for each in renewals.get(owners.get(name), []) if each <= t)])

    def node(text, t):
        name, _, lag = text.partition("@t-")
        t -= int(lag or 0)
        return f"{name}_{born(name, t) if spec['variables'][name].get('static') else t}"

    variables = {}
    for t, (name, entry) in itertools.product(range(slices), spec["variables"].items()):
        law = copy.deepcopy(unrolled.law_at(entry, t - born(name, t)))
        law.pop("initial", None)
        law["parents"] = [node(parent, t) for parent in law.get("parents", [])]
        if weights := law.get("gaussian", {}).get("weights"):
            law["gaussian"]["weights"] = {node(parent, t): weight for parent, weight in weights.items()}
        if "states" in entry:
            law["states"] = entry["states"]
        variables.setdefault(node(name, t), law | {"static": "states" not in entry})
    return {"variables": variables}, node


def expected(spec, evidence, renewals, names, ahead=0):
    """The posterior so many slices after the last of the evidence."""
    t = len(evidence) - 1 + ahead
    known = {component: [k for k in slices if k < len(evidence)] for component, slices in renewals.items()}
    network, node = unrolled_by_hand(spec, t + 1, known)
    found = [{node(name, k): value for k, readings in enumerate(evidence) for name, value in readings.items()}]
    nodes = [node(name, t) for name in names]
    if spec is DRIFTING:
        posterior = gaussian_unrolled.unroll(network, found).posterior(nodes)
        return dict(zip(names, posterior.values(), strict=True))
    parts = unrolled.factors(network, found)
    posterior = {}
    for name, own in zip(names, nodes, strict=True):
        table = parts
        for gone in network["variables"]:
            if gone != own and "states" in network["variables"][gone] and not gone.startswith(("site", "pace")):
                scope, summed = unrolled._product([part for part in table if (gone, 0) in part[0]])
                table = [part for part in table if (gone, 0) not in part[0]]
                table.append(
                    ([n for n in scope if n != (gone, 0)], np.logaddexp.reduce(summed, scope.index((gone, 0))))
                )
        logs = unrolled.eliminate(network, table, [(own, 0)])
        chances = np.exp(logs - np.logaddexp.reduce(logs))
        posterior[name] = dict(zip(spec["variables"][name]["states"], chances, strict=True))
    return posterior


def readings(spec, slices, seed=0):
    draw = random.Random(seed)
    centres = {"heat": 2} if spec is DRIFTING else {"vibration": 2, "pressure": 7, "heat": 2}
    return [{name: draw.gauss(centre, 0.7) for name, centre in centres.items()} for _ in range(slices)]


def record(day, hour=0, **fields):
    return {"entity": "p7", "time": START + day * DAY + hour * 3600, **fields}


def last_records(spec, records, time=(), **sections):
    operator = models.operator(spec, time={"slice": "1d", "reorder": 64, **dict(time)}, **sections)
    result = operator.process(records)
    assert not result.rejections
    return {each["slice"] - START // DAY: each for each in result.posteriors}


RENEWALS = {
    "one part": {"seal": [3]},
    "both in one slice": {"seal": [4], "bearing": [4]},
    "twice running": {"bearing": [2, 3], "seal": [5]},
    "in the first two slices": {"bearing": [0, 1], "seal": [1]},
}


@pytest.mark.mostly_slow
@pytest.mark.parametrize("arrival", ["on time", "late", "twice", "with the readings"])
@pytest.mark.parametrize("renewals", RENEWALS.values(), ids=RENEWALS)
def test_a_reset_renews_one_component_exactly(renewals, arrival):
    evidence = readings(PUMP, 7)
    records = [record(day, **found) for day, found in enumerate(evidence)]
    resets = [record(day, reset=part) for part, days in renewals.items() for day in days]
    if arrival == "with the readings":
        for day, each in enumerate(records):
            each["reset"] = [part for part, days in renewals.items() if day in days]
    elif arrival == "late":
        records += resets
    else:
        records = sorted(resets + records, key=lambda each: each["time"]) + resets * (arrival == "twice")
    forecasts = {f"{name}_later": {"variable": name, "ahead": 3} for name in ("seal", "bearing")}
    found = last_records(PUMP, records, forecasts=forecasts)
    for day in range(7):
        seen = evidence[: day + 1]
        unrolled.assert_close(
            found[day]["posterior"], expected(PUMP, seen, renewals, ["seal", "pace", "bearing", "site"])
        )
        for name, later in expected(PUMP, seen, renewals, ["seal", "bearing"], ahead=3).items():
            unrolled.assert_close(found[day]["forecast"][f"{name}_later"], later)


@pytest.mark.parametrize("spec", [PUMP, DRIFTING], ids=["discrete", "continuous"])
@pytest.mark.parametrize("gap", [0, 2, 45])
def test_a_part_is_renewed_once_whatever_gap_follows(spec, gap):
    names = ["seal", "pace", "bearing"] if spec is PUMP else ["wear", "rate", "offset"]
    before = readings(spec, 4)
    after = readings(spec, 2, seed=1)
    evidence = [*before, *[{}] * gap, *after]
    records = [record(day, **found) for day, found in enumerate(evidence) if found]
    records.insert(4, record(3, reset="seal"))
    forecasts = {"later": {"variable": names[0], "ahead": 3}}
    found = last_records(spec, records, publish={"variables": names}, forecasts=forecasts)
    for day in (3, len(evidence) - 1):
        seen = evidence[: day + 1]
        unrolled.assert_close(found[day]["posterior"], expected(spec, seen, {"seal": [3]}, names))
        unrolled.assert_close(found[day]["forecast"]["later"], expected(spec, seen, {"seal": [3]}, names, 3)[names[0]])
        assert "approximate" not in found[day]


@pytest.mark.slow
@pytest.mark.parametrize("repeats", ["mean_by_time", "mean", "last", "each"])
def test_the_slice_of_a_reset_keeps_no_reading_of_the_old_part(repeats):
    first = record(0, vibration=1.2, pressure=7.0)
    same_day = [
        record(1, 2, vibration=3.0, pressure=5.0, heat=4.0, seal={"likelihood": {"ok": 0, "worn": 1, "failed": 3}}),
        record(1, 5, pressure=5.2),
        record(1, 9, reset="seal"),
        record(1, 9, pressure=8.1),
    ]
    wanted = expected(
        PUMP,
        [{"vibration": 1.2, "pressure": 7.0}, {"vibration": 3.0, "pressure": 8.1}],
        {"seal": [1]},
        ["seal", "bearing"],
    )
    for order in itertools.permutations(same_day):
        unrolled.assert_close(last_records(PUMP, [first, *order], {"repeats": repeats})[1]["posterior"], wanted)


def test_a_stored_renewal_still_drops_the_old_parts_late_reading():
    settings = {"time": {"slice": "1d"}}
    operator = models.operator(PUMP, **settings)
    operator.process([record(0, pressure=7.0), record(1, 9, reset="seal")])
    restored = models.operator(PUMP, operator.save(), **settings)
    (found,) = restored.process(record(1, 2, pressure=5.0, vibration=2.0)).posteriors
    wanted = expected(PUMP, [{"pressure": 7.0}, {"vibration": 2.0}], {"seal": [1]}, ["seal", "bearing"])
    unrolled.assert_close(found["posterior"], wanted)


def test_a_reset_resolves_only_its_own_components_alert():
    alerts = {name: {"when": f"{name}=worn|failed", "raise": 0.9, "clear": 0.5} for name in ("seal", "bearing")}
    operator = models.operator(PUMP, time={"slice": "1d"}, alerts=alerts)
    raised = operator.process([record(day, vibration=4.0, pressure=5.0) for day in range(6)]).alerts
    assert {each["alert"] for each in raised} == {"seal", "bearing"}
    (event,) = operator.process(record(5, 14, reset="seal")).alerts
    assert (event["alert"], event["state"]) == ("seal", "resolved")


def test_an_engine_takes_renewals_as_an_array():
    evidence = readings(PUMP, 6)
    arrays = {name: np.array([[each[name] for each in evidence]]) for name in evidence[0]}
    arrays["reset.seal"] = np.array([[np.nan, 0, 1, np.nan, np.nan, 0]])
    found = streamdbn.Engine(build_model(PUMP)).filter(arrays).posterior["seal"][0, -1]
    assert found == pytest.approx(list(expected(PUMP, evidence, {"seal": [2]}, ["seal"])["seal"].values()), abs=1e-9)


def test_a_new_part_can_start_otherwise_than_one_that_is_first_seen():
    spec = copy.deepcopy(PUMP)
    spec["variables"]["seal"]["initial"] = {"parents": ["reset.seal"], "table": [[0.5, 0.5, 0], [1, 0, 0]]}
    found = last_records(spec, [record(0, vibration=1.0), record(1, reset="seal")])
    assert [found[day]["posterior"]["seal"]["ok"] for day in (0, 1)] == pytest.approx([0.5, 1])


@pytest.mark.parametrize("value", ["impeller", ["seal", "impeller"], 7, {"seal": True}])
def test_an_unknown_component_is_rejected_with_the_known_ones(value):
    result = models.operator(PUMP, time={"slice": "1d"}).process(record(0, reset=value, pressure=7.0))
    (rejection,) = result.rejections
    assert rejection["reason"] == "bad_value"
    assert "not a component. The model has bearing, seal." in rejection["message"]
    assert not result.posteriors


def test_a_work_order_is_mapped_to_a_reset():
    mapping = {"reset": {"field": "job.part", "labels": {"SL": "seal", "overhaul": "true"}}}
    orders = [record(0, pressure=5.0), record(1, job={"part": "SL"}), record(2, job={"part": "overhaul"}, heat=1.0)]
    plain = [record(0, pressure=5.0), record(1, reset="seal"), record(2, reset=True, heat=1.0)]
    assert last_records(PUMP, orders, input=mapping) == last_records(PUMP, plain)
    with pytest.raises(ConfigError, match=r"'seel' is not a component\. The model has bearing, seal"):
        models.operator(PUMP, input={"reset": {"labels": {"SL": "seel"}}})


@pytest.mark.parametrize(
    ("components", "message"),
    [
        ({"seal": ["sael"]}, "no variable 'sael'. Did you mean 'seal'"),
        ({"seal": ["seal"], "other": ["seal"]}, "seal belongs to seal too"),
        ({"true": ["seal"]}, "cannot name a component 'true'"),
        ({"seal": ["site"]}, "pace is static, but its parent site is drawn afresh"),
        ({"seal": ["reset.seal"]}, "reset.seal is an input"),
    ],
)
def test_components_that_have_no_clear_meaning_are_refused(components, message):
    with pytest.raises(ModelError, match=message):
        build_model(PUMP | {"components": components})


def test_work_orders_may_name_their_machine_and_time_otherwise_than_readings():
    mapping = {
        "entity": {"field": "entity", "otherwise": "asset"},
        "time": {"field": "time", "otherwise": {"field": "closed", "format": "%d.%m.%Y"}},
        "reset": {"jmespath": "status == 'closed' && part || null"},
    }
    order = {"asset": "p7", "closed": "05.10.2024", "part": "Seal", "status": "closed"}
    plain = last_records(PUMP, [record(0, pressure=5.0), record(1, reset="seal")])
    assert last_records(PUMP, [record(0, pressure=5.0), order], input=mapping) == plain
    output = models.operator(PUMP, time={"slice": "1d"}, input=mapping).process(
        [order | {"status": "open"}, order | {"closed": "soon"}]
    )
    assert [each["reason"] for each in output.rejections] == ["no_evidence", "bad_time"]


def test_a_pooled_offset_is_merged_over_the_states_after_every_slice():
    means, table = np.array([0, 1.5, 4]), np.array(CHAIN)
    variables = {
        "seal": {"states": STATES, "parents": ["seal@t-1"], "table": CHAIN, "initial": {"table": [0.7, 0.3, 0]}},
        "offset": {"static": True, "pooled": True, "gaussian": {"mean": 0.5, "sd": 2}},
        "heat": {"parents": ["seal", "offset"], "gaussian": {"mean": means, "weights": {"offset": 1}, "sd": 0.5}},
    }
    heats = [1.0, 1.3, None, 2.9, 3.1, 5.0]
    records = [record(day, heat=heat) for day, heat in enumerate(heats) if heat]
    found = last_records({"variables": variables}, records, publish={"variables": ["seal", "offset"]})
    chances, mean, variance = np.array([0.7, 0.3, 0]), 0.5, 4.0
    for day, heat in enumerate(heats):
        if heat:
            errors = heat - means - mean
            chances = chances * np.exp(-(errors**2) / (2 * (variance + 0.25)))
            chances /= chances.sum()
            gain = variance / (variance + 0.25)
            centres = mean + gain * errors
            mean = chances @ centres
            variance = (1 - gain) * variance + chances @ (centres - mean) ** 2
            wanted = {"seal": dict(zip(STATES, chances, strict=True)), "offset": {"mean": mean, "sd": variance**0.5}}
            unrolled.assert_close(found[day]["posterior"], wanted)
            assert found[day]["approximate"] or not day
        chances = chances @ table
    with pytest.raises(ModelError, match="only a static number can be `pooled`"):
        build_model({"variables": variables | {"seal": variables["seal"] | {"pooled": True}}})
    with pytest.raises(ModelError, match="tie it to wear, which changes"):
        build_model({"variables": DRIFTING["variables"] | {"offset": variables["offset"]}})


@pytest.mark.parametrize("repeats", ["mean_by_time", "each"])
def test_a_work_order_that_comes_months_late_gives_what_a_punctual_one_would(repeats):
    evidence = readings(PUMP, 200)
    records = [record(day, hour, **found) for day, found in enumerate(evidence) for hour in (2, 20)]
    records[81]["pressure"] = 8.3
    reset = record(40, 9, reset="seal")
    time = {"slice": "1d", "repeats": repeats}
    operator = models.operator(PUMP, time=time)
    operator.process(records)
    late = models.operator(PUMP, operator.save(), time=time).process(reset).posteriors
    punctual = last_records(PUMP, [*records[:81], reset, *records[81:]], {"repeats": repeats})
    assert late == [punctual[day] for day in range(40, 200)]
