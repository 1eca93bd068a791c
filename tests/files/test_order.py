"""A history gives the same result in whatever order it was saved."""

import json
import random
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import polars as pl
import pytest

import streamdbn
from streamdbn.errors import StreamDBNError
from tests.files.samples import MODEL, expected, parquet

T = 1600000020
WIDE = [{"entity": "p", "time": T + 60 * k, "current": 8 + k % 5} for k in range(60)]
WRITERS = {
    "in.csv": lambda records: pl.DataFrame(records).write_csv(),
    "in.parquet": lambda records: parquet(pl.DataFrame(records)),
    "in.jsonl": lambda records: "\n".join(map(json.dumps, records)),
}
ORDERS = {
    "newest first": WIDE[::-1],
    "newest first, within the window": WIDE[2::-1],
    "shuffled": random.Random(0).sample(WIDE, len(WIDE)),
    "halves swapped": WIDE[30:] + WIDE[:30],
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("order", ORDERS)
def test_a_file_out_of_order_gives_the_result_of_the_clean_file(replay, order, name):
    records = ORDERS[order]
    assert replay(WRITERS[name](records), name) == expected(sorted(records, key=lambda each: each["time"]))
    assert replay.rejected == []


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("time", [{"slice": "1m"}, {"slice": "step"}])
def test_a_file_sorted_by_sensor_gives_the_result_of_the_clean_file(replay, name, time):
    step = 60 if time["slice"] == "1m" else 1
    rows = [(T + step * k, tag, 9 + k % 5) for tag in ("current", "temperature") for k in range(50)]
    narrow = [{"entity": "p", "time": at, "tag": tag, "value": value} for at, tag, value in rows]
    output = replay(WRITERS[name](narrow), name, input={"narrow": {"name": "tag", "value": "value"}}, time=time)
    assert output == expected([{"entity": "p", "time": at, tag: value} for at, tag, value in sorted(rows)], time=time)


def test_one_stray_row_is_used_in_a_table_and_late_among_messages(replay, caplog):
    records = WIDE[1:] + WIDE[:1]
    assert replay(WRITERS["in.csv"](records)) == expected(WIDE)
    narrow = {"slice": "1m", "reorder": 4}
    assert replay(WRITERS["in.csv"](records), file={"sort": False}, time=narrow) == expected(WIDE[1:])
    assert replay(WRITERS["in.jsonl"](records), "in.jsonl", time=narrow) == expected(WIDE[1:])
    assert [each["reason"] for each in replay.rejected] == ["late"]
    assert "run again with --sort" in caplog.text
    assert replay(WRITERS["in.jsonl"](records), "in.jsonl", sort=True) == expected(WIDE)


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_by_entity_is_sorted_only_for_alerts_of_silence(replay, caplog, name):
    records = [*WIDE[:10], *WIDE[40:], *(each | {"entity": "q"} for each in WIDE)]
    assert replay(WRITERS[name](records), name) == expected(records)
    alerts = {"quiet": {"when": "silent", "after": "10m"}}
    in_order = sorted(records, key=lambda each: each["time"])
    events = streamdbn.Operator({"model": MODEL, "time": {"slice": "1m"}, "alerts": alerts}).process(in_order).alerts
    assert [each["entity"] for each in events] == ["p", "p"]
    assert replay(WRITERS[name](records), name, alerts=alerts) == expected(in_order, alerts=alerts)
    assert "Alert events: 2." in caplog.text


def test_a_step_counter_that_starts_again_is_never_sorted_unasked(replay):
    lives = [{"entity": "p", "time": k, "current": 8 + life} for life in range(2) for k in range(20)]
    with pytest.raises(StreamDBNError, match="mark that with `reset`"):
        replay(WRITERS["in.csv"](lives), time={"slice": "step"})
    marked = [each | {"reset": each["time"] == 0} for each in lives]
    assert replay(WRITERS["in.csv"](marked), time={"slice": "step"}) == expected(marked, time={"slice": "step"})


@pytest.mark.slow
def test_standard_input_is_sorted_if_it_is_a_file_and_warned_of_if_it_is_a_pipe(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model": str(MODEL), "time": {"slice": "1m", "reorder": 4}}))
    (tmp_path / "in").write_text(WRITERS["in.jsonl"](WIDE[::-1]))
    command = [sys.executable, "-m", "streamdbn", "replay", tmp_path / "config.json", "-"]
    with (tmp_path / "in").open("rb") as file:
        assert subprocess.run(command, stdin=file, capture_output=True).stdout == expected(WIDE)
    assert b"--sort" in subprocess.run(command, input=(tmp_path / "in").read_bytes(), capture_output=True).stderr


def through_the_clock_change(minutes, entities="pq"):
    """Records in UTC, and the same in Berlin's local time."""
    start = datetime(2020, 10, 24, 22, tzinfo=UTC)
    times = [start + timedelta(minutes=k) for k in range(0, 360, minutes)]
    records = [{"entity": e, "time": at, "current": 8 + k % 5} for k, at in enumerate(times) for e in entities]
    local = [
        each | {"time": f"{each['time'].astimezone(ZoneInfo('Europe/Berlin')):%d.%m.%Y %H:%M}"} for each in records
    ]
    return records, local


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("minutes", [10, 60])
@pytest.mark.parametrize("direction", [1, -1])
def test_the_repeated_hour_is_told_apart_by_the_order_of_the_rows(replay, name, minutes, direction):
    records, local = through_the_clock_change(minutes)
    output = replay(WRITERS[name](local[::direction]), name, time={"slice": "1m", "zone": "Europe/Berlin"})
    assert (output, replay.rejected) == (expected(records), [])


def test_the_repeated_hour_is_followed_from_one_file_to_the_next(replay):
    records, local = through_the_clock_change(10, "p")
    files = {f"in/{k}.csv": WRITERS["in.csv"](local[k : k + 5]) for k in range(0, len(local), 5)}
    assert replay(files, "in", time={"slice": "1m", "zone": "Europe/Berlin"}) == expected(records)


@pytest.mark.parametrize("rows", ["shuffled", "one pass"])
def test_the_repeated_hour_is_rejected_where_the_order_does_not_tell(replay, rows):
    _, local = through_the_clock_change(10, "p")
    kept = random.Random(0).sample(local, len(local)) if rows == "shuffled" else local[:12] + local[18:]
    replay(WRITERS["in.csv"](kept), time={"slice": "1m", "zone": "Europe/Berlin"})
    assert [each["reason"] for each in replay.rejected] == ["bad_time"] * sum(" 02:" in each["time"] for each in kept)
