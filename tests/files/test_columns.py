"""A table as typed columns, with no model."""

import json
from datetime import UTC, datetime

import polars as pl
import pytest

from streamdbn.config.files import File
from streamdbn.files.columns import read_columns
from tests.files.samples import parquet

TIMES = [datetime(2020, 1, 13, 10, minute, tzinfo=UTC) for minute in (0, 0, 1, 1)]
FRAME = pl.DataFrame(
    {
        "Pump": ["007", "p2", "007", "p2"],
        "At": TIMES,
        "Load": [1.5, None, 1200.25, 3.0],
        "On": [True, False, None, True],
        "Mode": ["idle", "run", "run", "run"],
    }
)
SAVED = {
    "in.csv": FRAME.write_csv(),
    "titled.csv": "Pumps;;;;\n\n"
    + FRAME.write_csv(separator=";", decimal_comma=True, datetime_format="%d.%m.%Y %H:%M"),
    "in.parquet": parquet(FRAME),
    "in.jsonl": FRAME.write_ndjson(),
    "in.json": json.dumps(FRAME.to_dicts(), indent=1, default=str),
}


def read(tmp_path, content, name="in.csv"):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_columns(tmp_path / name)


@pytest.mark.parametrize("name", SAVED)
def test_types_the_time_and_the_entity_are_found(tmp_path, name):
    table = read(tmp_path, SAVED[name], name)
    assert (table.time, table.entity, table.unreadable) == (["At"], "Pump", {})
    assert (table.frame.schema, table.frame.rows()) == (FRAME.schema, FRAME.rows())


def test_bad_cells_and_rows_are_counted(tmp_path):
    rows = "2020-01-13,10:00,1\n2020-01-13,10:01,I/O Timeout\n2020-01-13,10:02,3\nend\n"
    table = read(tmp_path, "Date,Time,flow\n" + rows)
    assert (table.time, table.entity, table.malformed) == (["Date", "Time"], None, 1)
    assert table.unreadable == {"flow": {"I/O Timeout": 1}}
    assert table.frame.select("Time", "flow").rows()[:2] == [(TIMES[0], 1), (TIMES[2], None)]


def test_steps_stay_numbers_and_entities_stay_text(tmp_path):
    table = read(tmp_path, "unit cycle s1\n1 1 0.5\n1 2 0.6\n")
    assert (table.time, table.entity, table.frame.row(1)) == (["cycle"], "unit", ("1", 2, 0.6))


@pytest.mark.parametrize(
    ("name", "settings", "shape", "time"),
    [
        ("cmapss/train_FD001.txt", File(), (20_631, 26), []),
        ("skab/valve1_0.csv", File(), (1147, 11), ["datetime"]),
        ("nab/speed_6005.csv", File(), (2500, 2), ["timestamp"]),
        ("occupancy/datatest.txt", File(), (2665, 8), ["date"]),
    ],
)
def test_public_data_is_read_with_no_model(public, name, settings, shape, time):
    table = read_columns(public / "data" / name, settings)
    assert (table.frame.shape, table.time, table.malformed, table.unreadable) == (shape, time, 0, {})
    assert set(table.frame.drop(time).dtypes) == {pl.Float64}
