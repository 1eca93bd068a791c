"""A history in several files, folders, zips, arrays and workbooks."""

import gzip
import io
import json
from datetime import datetime

import polars as pl
import pytest
import xlsxwriter
from typer.testing import CliRunner

import streamdbn
from streamdbn.cli.commands import app
from streamdbn.errors import StreamDBNError
from tests.files.samples import RECORDS, expected, parquet, zipped

DAYS = [{"entity": "p", "time": f"2020-01-{day:02}T10:00:00Z", "current": 8 + day % 4} for day in range(1, 14)]


def as_csv(*records):
    return pl.DataFrame(records).write_csv()


def without_entity(record):
    return {name: value for name, value in record.items() if name != "entity"}


def workbook(**sheets):
    with xlsxwriter.Workbook(file := io.BytesIO(), {"default_date_format": "dd/mm/yy hh:mm"}) as book:
        for title, rows in sheets.items():
            sheet = book.add_worksheet(title)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return file.getvalue()


BY_DAY = {f"day{k + 1}.csv": as_csv(each) for k, each in enumerate(DAYS)}
SHEET = [["Pump log"], [], ["Entity", "Time", "Current"]]
SHEET += [["p", datetime(2020, 1, k + 1, 10), each["current"]] for k, each in enumerate(DAYS)]
SAVED = {
    "several paths, in any order": (BY_DAY, sorted(BY_DAY)),
    "folder": ({f"in/{name}": data for name, data in BY_DAY.items()} | {"in/README.txt": "x", "in/a.png": "x"}, "in"),
    "folder of mixed formats": (
        {
            "in/a/1.csv.gz": gzip.compress(as_csv(*DAYS[:4]).encode()),
            "in/a/2.parquet": parquet(pl.DataFrame(DAYS[4:9])),
            "in/b.zip": zipped({"3.json": json.dumps(DAYS[9:])}),
            "in/empty.csv": "",
        },
        "in",
    ),
    "zip of days": (zipped(BY_DAY | {"__MACOSX/._day1.csv": "x"}), "in.zip"),
    "Spark's CSV": ({"in/entity=p/part-0.csv": as_csv(*map(without_entity, DAYS)), "in/_SUCCESS": ""}, "in"),
    "Spark's JSON": ({"in/entity=p/part-0": "\n".join(json.dumps(without_entity(each)) for each in DAYS)}, "in"),
    "array on one line": (json.dumps(DAYS) + "\n", "in.json"),
    "indented array": ("\ufeff" + json.dumps(DAYS, indent=2).replace("\n", "\r\n"), "in.json"),
    "array with an item on each line": (json.dumps(DAYS).replace("}, ", "},\n"), "in.json"),
    "indented objects": ("\n".join(json.dumps(each, indent=1) for each in DAYS), "in.json"),
    "workbook": (workbook(Notes=[["Time", "is local"], ["by", "Maintenance"]], Data=SHEET, Empty=[]), "in.xlsx"),
    "dates that a later file settles": (
        {f"in/{k}.csv": as_csv(each | {"time": f"1/{k + 1}/2020 10:00"}) for k, each in enumerate(DAYS)},
        "in",
    ),
}


@pytest.mark.mostly_slow
@pytest.mark.parametrize("way", SAVED)
def test_a_history_gives_the_same_result_however_it_is_packed(replay, way):
    assert (replay(*SAVED[way]), replay.rejected) == (expected(DAYS), [])


@pytest.mark.parametrize(
    ("content", "name", "words"),
    [
        ({"in/_SUCCESS": ""}, "in", "holds no files"),
        ({"in/_delta_log/0.json": "", "in/a.parquet": ""}, "in", "Delta table"),
        ({}, "absent.csv", "Check the path"),
        (json.dumps(DAYS, indent=1)[:-40], "in.json", "line 62 .* cut short"),
        (workbook(May=SHEET, June=SHEET), "in.xlsx", "'May', 'June'. Name one in `file.sheet`"),
        ({f"in/{k}.csv": as_csv(without_entity(DAYS[k])) for k in range(2)}, "in", "constant: NAME.*`\\$file`"),
    ],
    ids=range(6),
)
def test_a_history_that_cannot_be_used_says_why(replay, content, name, words):
    with pytest.raises(StreamDBNError, match=words):
        replay(content, name)


def test_a_sheet_can_be_named(replay):
    assert replay(workbook(May=SHEET[:5], June=SHEET), "in.xlsx", file={"sheet": "June"}) == expected(DAYS)


def test_each_file_can_be_an_entity(replay):
    files = {f"in/{name}.csv": as_csv(without_entity(DAYS[0])) for name in ("north/1", "south/1")}
    records = [DAYS[0] | {"entity": name} for name in ("north/1", "south/1")]
    assert replay(files, "in", input={"entity": "$file"}) == expected(records)


def test_a_rejection_names_its_file(replay, tmp_path, caplog):
    replay({"in/1.csv": as_csv(DAYS[1]), "in/2.csv": as_csv(DAYS[0], DAYS[2] | {"time": "soon"})}, "in")
    assert [each["source"] for each in replay.rejected] == [{"file": str(tmp_path / "in/2.csv"), "line": 3}]
    assert f"first at line 3 of {tmp_path / 'in/2.csv'}" in caplog.text


def test_a_day_of_bad_cells_is_not_a_bad_column(replay):
    files = {"in/1.csv": as_csv(RECORDS[2] | {"temperature": "Bad"}), "in/2.csv": as_csv(RECORDS[1])}
    assert replay(files, "in") == expected([RECORDS[2], RECORDS[1]])


def test_an_output_cannot_replace_a_file_of_the_folder(replay):
    with pytest.raises(StreamDBNError, match="would be overwritten"):
        replay({"in/1.csv": as_csv(*DAYS)}, "in", output="in/1.csv")


def test_a_long_array_is_read_across_blocks(replay):
    records = [{"entity": f"é{k % 7}", "time": 1600000000 + 60 * k, "current": k % 19} for k in range(15_000)]
    text = json.dumps([*records, {"entity": "p"}], indent=1, ensure_ascii=False)
    assert replay(text, "in.json") == expected(records)
    assert [each["source"] for each in replay.rejected] == [{"line": 2 + 5 * len(records)}]


@pytest.mark.slow
def test_fit_takes_several_paths(tmp_path):
    structure = {"variables": {"current": {"gaussian": {}}, "duty": {"states": ["a", "b"], "table": [0.5, 0.5]}}}
    (tmp_path / "model.json").write_text(json.dumps(structure))
    (tmp_path / "config.json").write_text(json.dumps({"model": "model.json", "time": {"slice": "1d"}}))
    for name, data in BY_DAY.items():
        (tmp_path / name).write_text(data)
    paths = [str(tmp_path / name) for name in sorted(BY_DAY)]
    whole = streamdbn.fit(tmp_path / "config.json", pl.DataFrame(DAYS)).text()
    assert streamdbn.fit(tmp_path / "config.json", paths).text() == whole
    assert CliRunner().invoke(app, ["fit", str(tmp_path / "config.json"), *paths]).stdout == whole
