"""What `init` makes of a table's columns."""

import numpy as np
import polars as pl
import pytest

from streamdbn import EvidenceError, StreamDBNError
from streamdbn.files.parts import open_history
from streamdbn.learning.select.choices import Choices, Kind
from streamdbn.learning.select.survey import survey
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


ODD_NAMES = {
    "a no-break space": "flow\u00a0l/min",
    "a narrow no-break space": "flow\u202f%",
    "a soft hyphen": "through\u00adput",
    "a mark of direction": "\u200eflow",
    "nothing visible": "\u200b",
    "a tab": "flow\tin",
    "a line separator": "flow\u2028in",
    "a dot and an at sign": "pump.flow@inlet",
    "another's name, once it is tidied": "load\u200b",
}


@pytest.mark.parametrize("case", ODD_NAMES)
def test_a_column_of_any_name_is_watched(tmp_path, case):
    name = ODD_NAMES[case]
    table = FLEET.rename({"flow": name})
    plant = Plant(tmp_path, table)
    assert len(plant.config.scored) == 4
    assert not plant.events(table)
    assert plant.events(table.with_columns(pl.col(name) + 30 * (ROW > 200)))


def survey_of(path):
    with open_history(path) as history:
        return survey(history, Choices(), keeps_gaps=False, progress=lambda done: None)


@pytest.fixture
def small_blocks(monkeypatch):
    """A small file is then sampled as a large one is."""
    monkeypatch.setattr("streamdbn.files.lines._BLOCK_BYTES", 2048)
    monkeypatch.setattr("streamdbn.learning.select.sample._MOST_CELLS", 1000)


def test_no_sensor_is_missed_in_narrow_rows_that_are_in_order_of_sensor(tmp_path, small_blocks):
    table = ONE[:100].with_columns(**{f"s{k}": pl.col("heat") + k for k in range(20)})
    table.unpivot(index="time", variable_name="tag").write_csv(tmp_path / "in.csv")
    assert list(survey_of(tmp_path / "in.csv").telemetry.columns) == table.columns[1:]


def test_no_sensor_is_missed_in_a_folder_with_a_file_for_each(tmp_path, small_blocks):
    for k in range(20):
        FLEET[:100].select("entity", "time", pl.col("heat").alias(f"s{k}")).write_csv(tmp_path / f"{k}.csv")
    assert survey_of(tmp_path).telemetry.names(Kind.CONTINUOUS) == [f"s{k}" for k in range(20)]


def test_a_rare_state_is_not_missed(tmp_path, small_blocks):
    status = pl.when(ROW.is_between(500, 503)).then(pl.lit("purge")).otherwise(pl.lit("auto"))
    FLEET.with_columns(status=status).write_csv(tmp_path / "in.csv")
    assert survey_of(tmp_path / "in.csv").telemetry.columns["status"].states == ("auto", "purge")


def test_a_narrow_row_may_hold_a_state(tmp_path):
    status = pl.when(ROW // 40 % 2 == 0).then(pl.lit("manual")).otherwise(pl.lit("auto"))
    table = FLEET.with_columns(status=status, ticket=pl.format("T-{}", ROW))
    plant = Plant(tmp_path, table.unpivot(index=["entity", "time"], variable_name="tag"))
    assert plant.kinds["status"] == Kind.STATE
    assert set(plant.config.scored) == set(SENSORS)


def test_too_many_sensors_in_narrow_rows_are_refused(tmp_path):
    table = ONE[:5].with_columns(**{f"s{k}": k for k in range(1000)}).unpivot(index="time", variable_name="tag")
    with pytest.raises(EvidenceError, match="sensors or more, past the limit of 1,000"):
        Plant(tmp_path, table)


def test_the_pace_of_a_large_fleet_is_the_same_in_json(tmp_path, small_blocks):
    Pumps().fleet(60, 60).sort("time").write_ndjson(tmp_path / "in.jsonl")
    found = survey_of(tmp_path / "in.jsonl")
    assert (found.telemetry.settings["time"], found.silence) == ({"slice": "1m"}, "5m")


def test_modes_are_told_from_a_column_after_its_conversion(tmp_path):
    table = Pumps(stops=True).fleet(2, 1500).with_columns(pl.col("current") * 1000)
    settings = {"input": {"variables": {"current": {"scale": 0.001}}}}
    plant = Plant(tmp_path, table, mode="current", settings=settings)
    source = plant.config.input.variables["mode"]
    assert (source.field, source.scale) == (["current"], 0.001)
    assert 0 < source.bins[0] < 60


@pytest.mark.parametrize("name", ["in.csv", "in.jsonl"])
def test_a_state_in_another_spelling_is_the_same_state(tmp_path, name):
    words = ["AUTO", *["auto"] * 299, "Manual", "\uff4d\uff41nual", *["manual"] * 298]
    table = FLEET.with_columns(status=pl.Series(words))
    (table.write_csv if name == "in.csv" else table.write_ndjson)(tmp_path / name)
    telemetry = survey_of(tmp_path / name).telemetry
    assert telemetry.columns["status"].states == ("auto", "manual")
    assert telemetry.histories.columns["status"].tolist() == [0] * 300 + [1] * 300


def test_the_machines_of_a_large_fleet_are_told_from_the_numbers_of_its_rows(tmp_path, small_blocks):
    rows = np.arange(1500 * 8)
    heat = np.random.default_rng(0).normal(size=len(rows))
    table = pl.DataFrame({"id": rows, "asset": rows % 1500, "time": 1_735_689_600 + rows // 1500 * 60, "heat": heat})
    table.write_csv(tmp_path / "in.csv")
    assert len(survey_of(tmp_path / "in.csv").telemetry.histories.entities) == 1500
