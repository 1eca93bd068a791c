import bz2
import csv
import gzip
import io
import json
import lzma
import subprocess
import sys
from datetime import datetime, timedelta

import cramjam
import polars as pl
import pytest

import streamdbn
from streamdbn.errors import StreamDBNError
from tests.files.samples import CLEAN, MODEL, RECORDS, expected, parquet, zipped

LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": GERMAN,
    "grouped thousands": GERMAN.replace("1061", "1.061"),
    "quoted thousands": CLEAN.replace("1061.25", '"1,061.25"'),
    "mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "header's case": CLEAN.replace("time,temperature", " Time , TEMPERATURE").replace("low_inlet", "Low Inlet"),
    "values' case": CLEAN.replace("true", " TRUE ").replace(",,", ",NA,"),
    "blank rows": CLEAN.replace("\n", "\n\n,,,,\n"),
    "title": "Pumps, by time\nexported: today\n\n" + CLEAN,
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "a note of several lines": CLEAN.replace("\n", ',"a\n""b"", c"\n'),
    "day first": CLEAN.replace("2020-01-13", "13.01.2020"),
    "month first": CLEAN.replace("2020-01-13", "1/13/2020").replace("15:01:00", "3:01 PM"),
    "month's name": CLEAN.replace("2020-01-13", "13 Jan 2020"),
    "year first": CLEAN.replace("2020-01-13", "2020/1/13"),
    "header repeated": CLEAN.replace("\npümpe", "\n" + CLEAN.partition("\n")[0] + "\npümpe"),
    "second header": CLEAN.rpartition("p1")[0] + "Low Inlet;Time;Entity;Vibration\nfalse;2020-01-13 15:01:00;p1;2,25\n",
    "joined with its mark": CLEAN.replace("\npümpe", "\n\ufeff" + CLEAN.partition("\n")[0] + "\npümpe"),
    "names padded with NUL": CLEAN.replace("p1,", "p1\0\0,"),
    "full-width digits": CLEAN.replace("55.5", "\uff15\uff15\uff0e\uff15"),
    "date and time": CLEAN.replace("time,", "Date,Time,").replace("13 1", "13,1"),
    "unnamed time": CLEAN.replace(",time,", ",,"),
    "booleans as numbers": CLEAN.replace("true", "1.0").replace("false", "0"),
    "offset": CLEAN.replace("2020-01-13 10:00:00", "13/01/2020 9:00 -01:00"),
}


@pytest.mark.mostly_slow
@pytest.mark.parametrize("way", SAVED)
def test_a_table_gives_the_same_result_however_it_was_saved(replay, way):
    assert (replay(SAVED[way]), replay.rejected) == (expected(), [])


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("suffix", "compress"),
    [
        ("", bytes),
        (".gz", gzip.compress),
        (".bz2", bz2.compress),
        (".xz", lzma.compress),
        (".zip", lambda data: zipped({"in.csv": data})),
        (".zst", lambda data: bytes(cramjam.zstd.compress(data))),
    ],
)
def test_every_format_is_read_compressed_or_not(replay, suffix, compress):
    frame = pl.DataFrame(RECORDS).with_columns(
        pl.col("time").str.to_datetime(time_zone="UTC").dt.convert_time_zone("Asia/Tokyo")
    )
    for name, data in [("in.CSV", CLEAN.encode()), ("in.jsonl", LINES.encode()), ("in.parquet", parquet(frame))]:
        assert replay(compress(data), name + suffix) == expected()
    if suffix:
        with pytest.raises(StreamDBNError, match="Check that it is whole"):
            replay(compress(CLEAN.encode())[:-9], "in.csv" + suffix)


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("content", "words", "option", "records"),
    [
        (CLEAN.encode("cp1252"), "file.encoding", {"encoding": "cp1252"}, RECORDS),
        (CLEAN.encode("utf-16"), "file.encoding", {"encoding": "utf-16"}, RECORDS),
        ("entity;time;current\np;1600000000;1.234", "'1.234'.*file.decimal", {"decimal": "comma"}, [{"current": 1234}]),
        (
            "entity;time;current\np;1600000000;1,234",
            "'1,234'.*file.decimal",
            {"decimal": "comma"},
            [{"current": 1.234}],
        ),
        (
            "entity,time,current\np,01/02/2020,9",
            "'01/02/2020'.*file.dates",
            {"dates": "day_first"},
            [{"time": "2020-02-01", "current": 9}],
        ),
        ("p  1600000000 9 \n", "file.columns", {"columns": ["entity", "time", "current"]}, [{"current": 9}]),
    ],
    ids=range(6),
)
def test_an_ambiguous_table_stops_with_the_option_that_settles_it(replay, content, words, option, records):
    with pytest.raises(StreamDBNError, match=words):
        replay(content)
    assert replay(content, file=option) == expected([{"entity": "p", "time": 1600000000} | each for each in records])


@pytest.mark.parametrize(
    ("content", "name", "words"),
    [
        (CLEAN.replace("time", "timestamp"), "in.csv", "no column 'time' for `input.time`. Did you mean 'timestamp'"),
        (CLEAN.replace("vibration", "temperature"), "in.csv", "more than once"),
        ("time,value\n1600000000,1", "in.csv", "No column .* is a variable"),
        (CLEAN.replace("\npümpe", "\nid,at,vib,temp,low\npümpe"), "in.csv", "another header at line 3"),
        (CLEAN + "time,current\n1600000000,9", "in.csv", "no `entity` column"),
        ("", "in.csv", "holds no records"),
        (CLEAN.partition("\n")[0], "in.csv", "holds no records"),
        (CLEAN, "in.log", "--from"),
        (CLEAN, "in.parquet", "as Parquet"),
        (CLEAN, "in.xlsx", "as a workbook"),
        (LINES.encode("utf-16"), "in.jsonl", "file.encoding"),
    ],
    ids=range(11),
)
def test_a_file_that_cannot_be_used_says_why(replay, content, name, words):
    with pytest.raises(StreamDBNError, match=words):
        replay(content, name)


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ("p1,2020-01-13 10:00:00,55,5,2,false", "malformed"),
        ("p1,2020-01-13 10:00:00,5", "malformed"),
        ('"p1,2020-01-13 10:00:00,55,2,false', "malformed"),
        (",2020-01-13 10:00:00,55,2,false", "no_entity"),
        ("p1,31/02/2020,55,2,false", "bad_time"),
        ("p1,2020-01-13 10:00:00,,,", "no_evidence"),
    ],
)
def test_a_bad_row_is_rejected_alone_with_its_line(replay, row, reason):
    assert replay(CLEAN.replace("\n", f"\n\n{row}\n", 1)) == expected()
    assert [(each["reason"], each["source"], each["original"]) for each in replay.rejected] == [
        (reason, {"line": 3}, row)
    ]


def test_rows_of_several_lines_survive_the_ends_of_batches(replay):
    records = [{"entity": f"p{k % 7}", "time": 1600000000 + 60 * k, "current": k % 19} for k in range(9000)]
    note = '"' + "a note\n" * 14 + '"'
    rows = [f"{each['entity']},{note},{each['time']},{each['current']}\n" for each in records]
    assert replay("".join(["entity,note,time,current\n", *rows, "x" * 1_200_000])) == expected(records)
    assert [(each["reason"], each["source"]) for each in replay.rejected] == [("too_large", {"line": 135_002})]


def test_a_table_with_no_entity_column_is_one_entity(replay, caplog):
    assert replay("time,current\n1600000000,9", "boiler.csv") == expected(
        [{"entity": "boiler", "time": 1600000000, "current": 9}]
    )
    assert "`input.entity`" in caplog.text


def test_columns_are_mapped_as_fields_are(replay):
    mapping = {
        "entity": "Pump",
        "time": {"field": ["Day", "Clock"], "format": "%d.%m.%y %H:%M"},
        "reset": {"field": "Event", "labels": {"repair": "true", "none": None}},
        "variables": {
            "temperature": {"field": "F", "scale": 0.5, "offset": 1},
            "low_inlet": {"field": "Bar", "bins": [1.5]},
        },
    }
    table = "Pump;Day;Clock;F;Bar;Event\n007;01.02.20;10:00;120,5;1,6;none\n007;01.02.20;10:01;;1,4;repair"
    assert replay(table, input=mapping) == expected(
        [
            {"entity": "007", "time": "2020-02-01T10:00", "temperature": 61.25, "low_inlet": True},
            {"entity": "007", "time": "2020-02-01T10:01", "low_inlet": False, "reset": True},
        ]
    )


def test_nested_parquet_is_mapped_as_messages_are(replay):
    frame = pl.DataFrame(RECORDS).select(
        "time", tags=pl.struct("entity"), fields=pl.struct(pl.exclude("time", "entity"))
    )
    assert replay(parquet(frame), "in.parquet", input={"entity": "tags.entity", "readings": "fields"}) == expected()


def test_a_parquet_row_is_rejected_with_its_number_and_cells(replay):
    bad = RECORDS[0] | {"time": "soon"}
    assert replay(parquet(pl.DataFrame([*RECORDS, bad])), "in.parquet", sort=True) == expected()
    assert [(each["source"], json.loads(each["original"])) for each in replay.rejected] == [({"line": 4}, bad)]


def test_an_entity_name_stays_text_in_a_spreadsheet(replay):
    unsafe, safe = ["=1+1", "+A1", "-2", "@SUM(A1)", "\t=1", "007", "1E5", "3-4", "'x"], ["p1", "12", 'a,"b"\nc']
    lines = "\n".join(json.dumps(RECORDS[0] | {"entity": name}) for name in unsafe + safe)
    rows = csv.DictReader(io.StringIO(replay(lines, "in.jsonl", "out.csv").decode()))
    assert [row["entity"] for row in rows] == [f"'{name}" for name in unsafe] + safe


@pytest.mark.parametrize(("name", "read"), [("out.csv", pl.read_csv), ("out.parquet", pl.read_parquet)])
def test_forecasts_and_surprise_are_columns_of_a_table(replay, tmp_path, name, read):
    forecasts = {
        "*": {"variable": "health", "ahead": 3},
        "soon": {"variable": "health", "reaches": "failed", "within": 9},
        "life": {"variable": "health", "until": "failed"},
    }
    replay(CLEAN, output=name, forecasts=forecasts, surprise=True)
    records = map(json.loads, expected(forecasts=forecasts, surprise=True).splitlines())
    for row, record in zip(read(tmp_path / name).to_dicts(), records, strict=True):
        assert row["forecast.*.worn"] == pytest.approx(record["forecast"]["*"]["worn"], rel=1e-11)
        assert row["forecast.soon"] == pytest.approx(record["forecast"]["soon"], rel=1e-11)
        assert row["forecast.life.p50"] == record["forecast"]["life"]["p50"]
        assert row["surprise.sensors.vibration"] == pytest.approx(record["surprise"]["sensors"]["vibration"], rel=1e-11)


@pytest.mark.parametrize("sort", [False, True])
def test_a_column_deletes_an_entity(replay, sort):
    table = "entity,time,vibration,gone\np,1700000000,7,\np,1700000060,,TRUE\np,1700000120,2,false\n"
    lines = replay(table, sort=sort, input={"delete": "gone"}).splitlines(keepends=True)
    assert lines[1:] == [expected([{"entity": "p", "time": 1700000120, "vibration": 2}])]


@pytest.mark.slow
def test_csv_comes_through_a_pipe_without_polars():
    program = (
        "import sys, atexit; atexit.register(lambda: print('polars' in sys.modules)); from streamdbn.cli import "
        "main; main()"
    )
    command = [sys.executable, "-c", program, "replay", MODEL.with_name("pump.yaml"), "-", "--from", "csv"]
    lines = streamdbn.Operator(MODEL.with_name("pump.yaml")).process(RECORDS).lines
    assert subprocess.run(command, input=CLEAN.encode(), capture_output=True).stdout == lines + b"False\n"


CMAPSS = {
    "time": {"slice": "step"},
    "file": {"columns": ["entity", "time", *(f"c{k}" for k in range(24))]},
    "input": {"variables": {"current": "c7"}},
}
OCCUPANCY = {"file": {"row_names": True}, "input": {"time": "date"}, "time": {"slice": "1m", "offset": "30s"}}
NAB = {"input": {"time": "timestamp", "variables": {"temperature": "value"}}}
SKAB = {"time": {"slice": "1s"}, "input": {"time": "datetime", "variables": {"vibration": "Volume Flow RateRMS"}}}
SOLAR = {
    "file": {"encoding": "latin-1", "sort": False},
    "input": {"time": "Datum & Uhrzeit", "variables": {"temperature": "Temperatur Sensor 1 [ °C]"}},
}


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("name", "sections", "rows", "first"),
    [
        ("cmapss/train_FD001.txt", CMAPSS, 20_631, {"entity": 1, "time": 1, "current": 14.62}),
        ("cmapss/test_FD001.txt", CMAPSS, 13_096, {"entity": 1, "time": 1, "current": 14.62}),
        ("occupancy/datatest.txt", OCCUPANCY, 2665, {"time": "2015-02-02T14:19", "temperature": 23.7}),
        ("occupancy/datatraining.txt", OCCUPANCY, 8143, {"time": "2015-02-04T17:51", "temperature": 23.18}),
        (
            "nab/machine_temperature_system_failure.csv",
            NAB,
            22_695,
            {"time": "2013-12-02T21:15", "temperature": 73.96732207},
        ),
        ("nab/speed_6005.csv", NAB, 2500, {"time": "2015-08-31T18:22", "temperature": 90}),
        (
            "skab/valve1_0.csv",
            SKAB,
            1147,
            {"time": "2020-03-09T10:14:33", "temperature": 79.3366, "current": 1.3302, "vibration": 32},
        ),
        ("solar/20161228.csv", SOLAR, 577, {"time": "2016-12-28T15:31", "temperature": 64}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_public_data_replays_with_config_alone(replay, public, caplog, name, sections, rows, first):
    path = public / "data" / name
    output = replay(path.read_bytes(), path.name, **sections)
    assert f"{rows:,} records: {rows:,} accepted" in caplog.text
    assert output.startswith(expected([{"entity": path.stem} | first], time=sections.get("time", {"slice": "1m"})))


def test_a_lone_blank_cell_is_a_missing_reading(replay):
    assert replay('entity,time,current,temperature\na,1600000000,9," "\n') == expected(
        [{"entity": "a", "time": 1600000000, "current": 9}]
    )


@pytest.mark.parametrize(("usual", "late"), [("61,8", "61.8"), ("61.8", "61,8")])
def test_a_late_change_of_decimal_mark_stops_and_leaves_the_earlier_output(replay, tmp_path, usual, late):
    before, rows = replay(CLEAN), "".join(f"p{k % 9};{1600000000 + 60 * k};{usual}\n" for k in range(60_000))
    with pytest.raises(StreamDBNError, match=r"has both '61\.8' and '61,8'"):
        replay(f"entity;time;temperature\n{rows}y;1600000000;{late}\nz;1600000000;{late}00\n")
    assert (tmp_path / "out.jsonl").read_bytes() == before
    assert not list(tmp_path.glob(".*"))


def test_a_file_with_nothing_usable_leaves_the_earlier_output_and_gives_its_rejections(replay, tmp_path):
    before = replay(CLEAN)
    with pytest.raises(StreamDBNError, match="Nothing was accepted"):
        replay("entity,time,current\np,never,9\n")
    assert (tmp_path / "out.jsonl").read_bytes() == before
    assert json.loads((tmp_path / "rejected.jsonl").read_text())["reason"] == "bad_time"


def test_two_outputs_cannot_share_a_name(replay):
    with pytest.raises(StreamDBNError, match="would be overwritten"):
        replay(CLEAN, output="rejected.jsonl")


def test_two_stray_quotes_do_not_swallow_the_rows_between_them(replay):
    table = 'entity,time,current,note\na,1600000000,9,"oops\nb,1600000000,9,\nc,1600000000,9,pipe 5"\n'
    assert replay(table) == expected([{"entity": name, "time": 1600000000, "current": 9} for name in "bc"])
    assert [(each["reason"], each["source"]) for each in replay.rejected] == [("malformed", {"line": 2})]


def test_narrow_rows_match_sensors_as_headers_do_and_name_the_others(replay, caplog):
    table = "entity,time,tag,v\np,1600000000,Temperature,60\np,1600000000,curent,9\np,1600000060,curent,9\n"
    assert replay(table, input={"narrow": {"name": "tag", "value": "v"}}) == expected(
        [{"entity": "p", "time": 1600000000, "temperature": 60}]
    )
    assert caplog.text.count("sensor 'curent'. Did you mean 'current'?") == 1


def test_resets_are_read_as_r_and_pandas_write_them(replay):
    rows = [f"p,{1600000000 + 60 * k},9,{cell}\n" for k, cell in enumerate(["NA", "1.0", "0.0", "TRUE"])]
    assert replay("".join(["entity,time,current,reset\n", *rows])) == expected(
        [{"entity": "p", "time": 1600000000 + 60 * k, "current": 9, "reset": bool(k % 2)} for k in range(4)]
    )


@pytest.mark.parametrize(("time", "words"), [("1.57891E+12", "rounded"), ("202001131000", "input.time.format")])
def test_a_time_that_only_looks_like_a_unix_time_is_rejected(replay, time, words):
    assert replay(f"{CLEAN}p9,{time},55,2,false\n") == expected()
    assert [(each["reason"], words in each["message"]) for each in replay.rejected] == [("bad_time", True)]


@pytest.mark.parametrize("sort", [False, True])
@pytest.mark.parametrize("cell", ["I/O Timeout", "#DIV/0!", "-", "inf", "1e300"])
def test_a_bad_cell_is_a_missing_reading_and_is_counted_and_named(replay, caplog, cell, sort):
    table = CLEAN.replace(",,2.25,false", f",{cell},2.25,Shutdown")
    assert replay(table, sort=sort) == expected([*RECORDS[:2], RECORDS[2] | {"low_inlet": None}])
    assert replay.rejected == []
    assert "count as missing: 2." in caplog.text
    assert "low_inlet is 'Shutdown'" in caplog.text
    assert "counts as missing: temperature" in caplog.text or f"temperature is {cell!r}" in caplog.text


@pytest.mark.parametrize(
    ("cells", "mapping", "words"),
    [
        (["on", "off"], {}, "No cell for current .* 'on', which is not a number"),
        (["9 A", "8 A"], {}, "the unit 'A'.*`match"),
        (["940 mA", "1.1 A"], {"variables": {"current": {"match": "([0-9.]+)"}}}, "both 'mA' and 'A'"),
        (["1450", "1475"], {"variables": {"current": {"decimal": 0}}}, "Remove `decimal`"),
    ],
)
def test_a_column_that_is_misunderstood_stops_before_anything_is_published(replay, capsys, cells, mapping, words):
    rows = [f"p,{1600000000 + 60 * k},60,{cell}\n" for k, cell in enumerate(cells)]
    with pytest.raises(StreamDBNError, match=words):
        replay("".join(["entity,time,temperature,current\n", *rows]), output=None, input=mapping)
    assert capsys.readouterr().out == ""


@pytest.mark.slow
def test_a_second_header_far_down_a_file_is_followed(replay):
    records = [{"entity": f"p{k % 9}", "time": 1600000000 + k, "current": 9, "temperature": 60} for k in range(90_000)]
    first = "".join(f"{each['entity']},{each['time']},9,60\n" for each in records[:-20_000])
    second = "".join(f"{each['entity']},{each['time']},60,9\n" for each in records[-20_000:])
    table = f"entity,time,current,temperature\n{first}entity,time,temperature,current\n{second}"
    assert (replay(table), replay.rejected) == (expected(records), [])
    with pytest.raises(StreamDBNError, match="another header at line 70002"):
        replay(table, file={"columns": ["entity", "time", "current", "temperature"]})


def test_an_entity_that_was_a_float_keeps_its_name_or_is_refused(replay):
    records = [{"entity": 7, "time": 1600000000 + 60 * k, "current": 9} for k in range(2)]
    assert replay("entity,time,current\n7,1600000000,9\n7.0,1600000060,9") == expected(records)
    frame = pl.DataFrame(records).cast({"entity": pl.Float64})
    assert replay(parquet(frame), "in.parquet") == expected(records)
    with pytest.raises(StreamDBNError, match="has rounded it"):
        replay(parquet(frame.with_columns(entity=8.9e18)), "in.parquet")
    with pytest.raises(StreamDBNError, match="has rounded it"):
        replay(parquet(frame.with_columns(entity=pl.lit(123456789, pl.Float32))), "in.parquet")


def test_a_fuller_header_below_does_not_hide_the_rows_above_it(replay):
    table = "entity,time,current\np,1600000000,9\nentity,time,temperature,current\np,1600000060,60,8\n"
    first = {"entity": "p", "time": 1600000000, "current": 9}
    assert replay(table) == expected([first, first | {"time": 1600000060, "current": 8, "temperature": 60}])


def test_a_quality_column_makes_its_own_reading_missing(replay):
    table = "entity,time,current,q,temperature\np,1600000000,0,Bad,60\np,1600000060,9,GOOD,61\np,1600000120,8,,62"
    mapping = {"variables": {"current": {"quality": {"field": "q", "good": ["Good"]}}}}
    readings = [(None, 60), (9, 61), (8, 62)]
    assert replay(table, input=mapping) == expected(
        [
            {"entity": "p", "time": 1600000000 + 60 * k, "current": a, "temperature": b}
            for k, (a, b) in enumerate(readings)
        ]
    )


def test_elapsed_time_is_added_to_a_start(replay):
    records = [{"entity": "p", "time": 1600000000 + 90 * k, "current": 9} for k in range(2)]
    start = {"constant": "2020-09-13T12:26:40Z"}
    table = "entity;minutes;current\np;0;9\np;1,5;9"
    assert replay(table, input={"time": start | {"plus": {"field": "minutes", "unit": "m"}}}) == expected(records)
    frame = pl.DataFrame(records).with_columns(time=pl.Series([timedelta(), timedelta(seconds=90)]))
    assert replay(parquet(frame), "in.parquet", input={"time": start | {"plus": "time"}}) == expected(records)


def test_a_local_time_in_parquet_is_in_the_configured_zone(replay):
    frame = pl.DataFrame({"entity": "p", "time": [datetime(2020, 1, 13, 11)], "current": 9})
    output = replay(parquet(frame.cast({"time": pl.Datetime("ns")})), "in.parquet", time={"slice": "1m", "zone": "CET"})
    assert json.loads(output)["time"] == "2020-01-13T10:00:00Z"


@pytest.mark.parametrize(
    "times",
    [
        ["2020-01-13 10:00", "2020-02-30 10:00", "2020-03-01 24:00"],
        ["2020-01-13T10:00:59.999999Z", "2020-01-13T10:01:00.000000Z", "9020-01-13T10:01:00.000000Z"],
        ["2020-01-13T10:00:00", "2020-01-13T12:00+01", "2020-01-13T23:59:60"],
    ],
)
def test_a_column_of_times_is_read_as_each_would_be_alone(replay, times):
    records = [{"entity": "p", "time": time, "current": 9} for time in times]
    alone = streamdbn.Operator({"model": MODEL, "time": {"slice": "1m"}}).process(records)
    assert replay(pl.DataFrame(records).write_csv()) == alone.lines
    assert [each["message"] for each in replay.rejected] == [each["message"] for each in alone.rejections] != []
