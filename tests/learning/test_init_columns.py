"""What `init` makes of a table's columns."""

import numpy as np
import polars as pl
import pytest

from streamdbn import EvidenceError, StreamDBNError
from streamdbn.learning.select.choices import Kind
from tests.support.telemetry import SENSORS, Plant, Pumps

FLEET = Pumps().fleet(2, 300)
ONE = Pumps().one("p", 400, 0).drop("entity")
ROW = pl.int_range(pl.len())


def test_each_kind_of_column_is_told_apart(tmp_path):
    rng = np.random.default_rng(0)
    count = len(FLEET)
    table = FLEET.with_columns(
        pressure=pl.Series(rng.integers(0, 4, count) * 0.25),
        firmware=7.2,
        errors=(ROW % 23 == 0).cast(int),
        energy=pl.Series(rng.uniform(5, 6, count).cumsum().round(2)),
        status=pl.Series(np.where(np.arange(count) // 40 % 2, "manual", "auto")),
        valve=ROW // 50 % 2,
        row=ROW,
        ticket=pl.format("T-{}", ROW),
        is_anomaly=0,
        heat=pl.when(ROW % 37 == 5).then(-9999).otherwise("heat"),
    )
    plant = Plant(tmp_path, table)
    assert plant.kinds == dict.fromkeys(SENSORS, Kind.CONTINUOUS) | {
        "load": Kind.CONDITION,
        "pressure": Kind.COARSE,
        "firmware": Kind.CONSTANT,
        "errors": Kind.COARSE,
        "energy": Kind.COUNTER,
        "status": Kind.STATE,
        "valve": Kind.STATE,
        "row": Kind.CONSTANT,
    }
    assert set(plant.config.scored) == {*SENSORS, "pressure", "energy", "errors"}
    assert plant.config.model.variables["heat"].missing == (-9999,)
    assert "labels: is_anomaly" in plant.said and "a few states: ticket" in plant.said
    assert plant.config.surprise.normal.sensors["pressure"].stuck == 0
    assert not plant.events(table)


def test_options_overrule_what_is_found(tmp_path):
    table = FLEET.with_columns(heat=pl.when(ROW % 37 == 5).then(-9999).otherwise("heat"), verdict=ROW % 2)
    plant = Plant(
        tmp_path,
        table,
        kinds={"Load": Kind.CONTINUOUS},
        ignore=["current"],
        labels=["verdict"],
        missing={"flow": [123.5]},
        lags=0,
        slice="2m",
        drift=["vibration"],
        settings={"alerts": {"silent": {"after": "1h"}}},
    )
    assert set(plant.config.scored) == {"load", "flow", "heat", "vibration"}
    assert plant.config.model.variables["flow"].missing == (123.5,)
    assert not any("@" in parent for name in plant.config.scored for parent in plant.parents(name))
    assert (plant.config.time.slice, plant.config.alerts["silent"].after) == (120e6, 3600e6)
    assert [name for name, sensor in plant.config.surprise.normal.sensors.items() if sensor.drift] == ["vibration"]


TABLES = {
    "other names": FLEET.rename({"entity": "Asset ID", "time": "Timestamp"}),
    "names that say nothing": FLEET.rename({"entity": "a", "time": "b"}),
    "a date and a clock": FLEET.with_columns(Day=pl.col("time").dt.date(), time=pl.col("time").dt.strftime("%H:%M")),
    "Unix times": FLEET.with_columns(ts=pl.col("time").dt.epoch("ms")).drop("time"),
    "newest first": FLEET.reverse(),
    "narrow rows": FLEET.unpivot(index=["entity", "time"], variable_name="tag"),
    "semicolons and a title": "Export of pumps\n\n" + FLEET.write_csv(separator=";", decimal_comma=True),
    "R's row names": "\n".join(f"{k}," * bool(k) + line for k, line in enumerate(FLEET.write_csv().splitlines())),
}


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return Plant(tmp_path_factory.mktemp("plain"), FLEET)


@pytest.mark.parametrize("form", TABLES)
def test_the_same_readings_in_another_form_give_the_same_model(tmp_path, plain, form):
    plant = Plant(tmp_path, TABLES[form])
    assert plant.config.time.slice == 60e6
    assert plant.config.model.variables.keys() == plain.config.model.variables.keys()
    for name in SENSORS:
        found, expected = (each.setup.recipe.model["variables"][name]["gaussian"] for each in (plant, plain))
        assert found.get("weights", {}) == pytest.approx(expected.get("weights", {}))
        assert found["mean"] == pytest.approx(expected["mean"])


def test_a_file_with_no_header_is_read_by_its_shape(tmp_path):
    table = FLEET.with_columns(entity=pl.col("entity").str.slice(1), time=ROW % 300 + 1)
    plant = Plant(tmp_path, table.write_csv(include_header=False, separator=" "))
    assert (plant.config.input.entity.field, plant.config.input.time.field) == (["column1"], ["column2"])
    assert plant.config.time.slice is None and "silent" not in plant.config.alerts


def test_readings_that_waver_about_the_minute_get_a_slice_each(tmp_path):
    jitter = pl.Series(np.random.default_rng(0).integers(-1, 2, len(ONE)))
    plant = Plant(tmp_path, ONE.with_columns(time=pl.col("time") + pl.duration(seconds=jitter)))
    assert plant.config.time.slice == 60e6
    assert np.diff(plant.setup.survey.telemetry.histories.numbers).tolist() == [1] * (len(ONE) - 1)


def test_names_that_mean_something_in_a_model_or_a_config_stay_text(tmp_path):
    table = FLEET.rename({"flow": 'flow@t-1 "in"', "heat": "a: [b] #c", "entity": "pump ${HOME}"})
    plant = Plant(tmp_path, table, entity="pump ${HOME}")
    assert len(plant.config.scored) == 4
    assert plant.events(table.with_columns(pl.col('flow@t-1 "in"') + 30))


@pytest.mark.parametrize(
    ("table", "choices", "message"),
    [
        (ONE[:60], {}, "60 slices with readings, and at least 100 are needed"),
        (ONE[:0], {}, "has no rows"),
        (ONE[:1], {}, "rows at two different times"),
        (ONE.drop("time"), {}, "holds a time that can be read"),
        (ONE.rename({"time": "a"}).with_columns(b=pl.col("a")), {}, "could be in any of 'a', 'b'. Name its column"),
        (ONE.with_columns(time=ROW * 0.25), {}, "neither dates nor whole steps"),
        (ONE.with_columns(time=pl.lit("soon")), {}, "has a time that can be used"),
        (ONE.select("time", note=pl.lit("fine")), {}, "no column of numbers"),
        (ONE.select("time", heat=5), {}, "No column can be watched"),
        (FLEET.rename({"entity": "pump"}).with_columns(host="pump"), {}, "any of 'pump', 'host'"),
        (ONE, {"ignore": ["heet"]}, "Did you mean 'heat'"),
        (ONE, {"mode": "vibration"}, "do not fall into separate levels"),
        (ONE, {"kinds": {"heat": Kind.STATE}}, "a state has at most 12"),
        (ONE, {"run_to_failure": True}, "--horizon 14d"),
        (ONE, {"horizon": "5"}, "Add --run-to-failure"),
        (ONE, {"slice": "soon"}, "is not a duration"),
    ],
)
def test_what_cannot_be_used_is_refused_with_what_is_needed(tmp_path, table, choices, message):
    with pytest.raises(StreamDBNError, match=message):
        Plant(tmp_path, table, **choices)


def test_too_many_columns_are_refused(tmp_path):
    with pytest.raises(EvidenceError, match="past the limit of 1,000"):
        Plant(tmp_path, ONE[:5].with_columns(**{f"s{k}": k for k in range(1000)}))
