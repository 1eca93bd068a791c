"""Tables of events and attributes give what the same facts would as records."""

import json

import polars as pl
import pytest

import streamdbn
from streamdbn.cli.table_options import as_arguments, tables
from streamdbn.errors import ConfigError, EvidenceError
from streamdbn.files.attributes import AttributeTable
from streamdbn.files.parts import open_history
from streamdbn.files.playback import Playback
from streamdbn.files.side_tables import SideTable, Tables

PART = {
    "states": ["ok", "worn"],
    "table": [[[0.9, 0.1], [0, 1]], [[0.5, 0.5], [0, 1]]],
    "initial": {"table": [0.9, 0.1]},
}
MODEL = {
    "components": {"seal": "seal", "drive_bearing": "bearing"},
    "variables": {
        "make": {"states": ["A", "B"], "static": True, "table": [0.5, 0.5]},
        "age": {"covariate": {"default": 5}},
        "seal": PART | {"parents": ["make", "seal@t-1"]},
        "bearing": PART | {"parents": ["make", "bearing@t-1"]},
        "heat": {"parents": ["seal", "age"], "gaussian": {"mean": [0, 2], "weights": {"age": 0.1}, "sd": 1}},
    },
}
DAYS = range(10, 20)
TELEMETRY = [{"entity": name, "time": f"2026-01-{day}T00:00:00Z", "heat": day % 3} for name in "ab" for day in DAYS]
HEADER = "entity,time,component,event\n"
EVENTS = HEADER + "b,2026-01-15T09:00:00Z,drive_bearing,replacement\na,2026-01-13T14:00:00Z,seal,failure\n"
RESETS = [
    {"entity": "a", "time": "2026-01-13T14:00:00Z", "reset": "seal"},
    {"entity": "b", "time": "2026-01-15T09:00:00Z", "reset": "drive_bearing"},
]


def operator(**time):
    return streamdbn.Operator({"model": streamdbn.build_model(MODEL), "time": {"slice": "1d", **time}})


def standing(posteriors):
    return {(each["entity"], each["slice"]): each for each in posteriors}


def streamed(records, **time):
    output = operator(**time).process(sorted(records, key=lambda record: record["time"]))
    assert not output.rejections
    return standing(output.posteriors)


@pytest.fixture
def joined(tmp_path):
    def run(events=None, attributes=None, name="events.csv", telemetry=TELEMETRY, time=(), **words):
        pl.DataFrame(telemetry).write_csv(tmp_path / "telemetry.csv")
        for path, text in [(name, events), ("attributes.csv", attributes)]:
            if text is not None:
                (tmp_path / path).write_bytes(text.encode() if isinstance(text, str) else text)
        given = Tables(
            None if events is None else SideTable(tmp_path / name, **words),
            None if attributes is None else SideTable(tmp_path / "attributes.csv"),
        )
        with open_history(tmp_path / "telemetry.csv", tables=given) as history:
            outputs = list(Playback(operator(**dict(time)), history).run(lambda done: None))
        assert not any(output.rejected for output in outputs)
        return standing(each for output in outputs for each in output.posteriors)

    return run


def test_events_are_resets_at_their_times(joined):
    assert joined(EVENTS) == streamed(TELEMETRY + RESETS) != streamed(TELEMETRY)


def test_events_may_be_json_or_parquet(joined, tmp_path):
    frame = pl.read_csv(EVENTS.encode(), try_parse_dates=True)
    frame.write_parquet(tmp_path / "made.parquet")
    rows = pl.read_csv(EVENTS.encode()).to_dicts()
    assert joined((tmp_path / "made.parquet").read_bytes(), name="events.parquet") == joined(EVENTS)
    assert joined(json.dumps(rows), name="events.json") == joined(EVENTS)


def test_other_columns_and_labels_are_mapped(joined):
    text = (
        "Work orders\n\nTag;Closed;Part;Type;Note\n"
        "b;15.01.2026 09:00;Drive-Bearing;PM;\na;13.01.2026 14:00;SL;cm;leak\na;14.01.2026 08:00;guard;visit;\n"
    )
    columns = {"entity": "Tag", "time": "Closed", "component": "Part", "event": "Type"}
    labels = {"CM": "failure", "PM": "replacement", "visit": "ignore", "SL": "seal"}
    assert joined(text, columns=columns, labels=labels) == joined(EVENTS)


def test_an_event_with_no_component_resets_the_whole_machine(joined, caplog):
    reset = {"entity": "a", "time": "2026-01-13T14:00:00Z", "reset": True}
    assert joined(HEADER + "a,2026-01-13T14:00:00Z,,failure\n") == streamed([*TELEMETRY, reset])
    assert "1 event names no component" in caplog.text


def test_a_month_with_no_events_is_no_error(joined):
    assert joined(HEADER) == streamed(TELEMETRY)


def test_events_of_unknown_machines_or_outside_the_telemetry_are_counted_and_named(joined, caplog):
    others = (
        "c,2026-01-13,seal,failure\nc,2026-01-14,seal,failure\nd,2026-01-13,seal,failure\n"
        "a,2026-01-02,seal,failure\nb,2026-03-01,seal,replacement\na,soon,seal,failure\n"
    )
    assert joined(EVENTS + others) == streamed(TELEMETRY + RESETS)
    assert "3 events for an unknown machine: 'c', 'd'." in caplog.text
    assert "2 events outside the machine's telemetry: 'a' at 2026-01-02T00:00:00Z (line 7), 'b' at" in caplog.text
    assert "1 event with no usable time, at lines 9." in caplog.text


def test_a_failure_just_after_the_last_reading_counts(joined):
    reset = {"entity": "a", "time": "2026-01-20T14:00:00Z", "reset": "seal"}
    assert joined(HEADER + "a,2026-01-20T14:00:00Z,seal,failure\n") == streamed([*TELEMETRY, reset])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "a,2026-01-13,rotor,failure\n", "Line 2 .* component 'rotor'. The model has seal, drive_bearing"),
        (HEADER + "a,2026-01-13,seal,CM\n", "Line 2 .* event 'CM'.* --events-label 'CM=failure'"),
        (HEADER + "x,2026-01-13,seal,failure\n", "No event .* is for a machine of the telemetry, which has 'a', 'b'"),
        (HEADER + "a,soon,seal,failure\n", "No event .* has a usable time"),
        ("entity,closed,component,event\na,2026-01-13,seal,failure\n", "no column 'time'.* --events-column time="),
        ("entity,time,part,event\na,2026-01-13,seal,failure\n", "no column 'component', but the model has seal"),
        ("", "is empty"),
    ],
)
def test_a_table_that_cannot_be_understood_is_refused(joined, text, message):
    with pytest.raises(EvidenceError, match=message):
        joined(text)


def test_attributes_hold_in_every_history_of_their_machine(joined, caplog):
    telemetry = [each for each in TELEMETRY if each["time"][8:10] not in ("14", "15", "16")]
    own = {"a": {"make": "B", "age": 7.5}, "b": {"age": 2}}
    found = joined(
        None, "Entity;Make;age;site\na;b;7,5;x\nb;C;2;y\nz;A;1;x\n", telemetry=telemetry, time={"max_gap": 2}
    )
    assert found == streamed([each | own[each["entity"]] for each in telemetry], max_gap=2)
    assert "1 cell counts as missing, first at line 3: make is 'C'" in caplog.text
    assert "1 row for an unknown machine: 'z'" in caplog.text


def test_attributes_that_set_nothing_are_warned_of(joined, caplog):
    assert joined(None, "entity,maker\na,B\nb,B\n") == streamed(TELEMETRY)
    assert "sets no variable. If a column of it holds make" in caplog.text


def test_two_different_rows_for_one_machine_are_refused(joined):
    with pytest.raises(EvidenceError, match=r"Lines 2 and 3 .* give 'a' different attributes"):
        joined(None, "entity,make\na,A\na,B\n")


def test_options_are_pairs_and_need_their_table(tmp_path):
    found = tables(tmp_path, ["time=Closed at"], ["CM = failure"], None, None)
    assert found == Tables(SideTable(tmp_path, {"time": "Closed at"}, {"CM": "failure"}))
    with pytest.raises(ConfigError, match="--events-label is 'CM'"):
        tables(tmp_path, None, ["CM"], None, None)
    with pytest.raises(ConfigError, match="Name it with --events"):
        tables(None, None, ["CM=failure"], None, None)


def test_the_users_own_side_of_an_option_may_hold_an_equals_sign():
    given = tables("e.csv", ["time=t=0"], ["code=7=failure", "=ignore"], "a.csv", ["entity=tag=id"])
    assert (given.events.columns, given.attributes.columns) == ({"time": "t=0"}, {"entity": "tag=id"})
    assert given.events.labels == {"code=7": "failure", "": "ignore"}
    assert as_arguments(given) == [
        *("--events", "e.csv", "--events-column", "time=t=0"),
        *("--events-label", "code=7=failure", "--events-label", "=ignore"),
        *("--attributes", "a.csv", "--attributes-column", "entity=tag=id"),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("entity,make\nSüd,A\n".encode("cp1252"), "Save it as UTF-8"),
        ("entity,make\na,A\n".encode("utf-16"), "Save it as UTF-8"),
        (b"tag,make\na,A\n", "--attributes-column entity=COLUMN"),
    ],
)
def test_a_table_that_cannot_be_read_names_a_remedy_that_applies_to_it(tmp_path, content, message):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(EvidenceError, match=message):
        AttributeTable(SideTable(tmp_path / "a.csv"), None)
