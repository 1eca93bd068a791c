import base64
import json
import logging
import math
from datetime import UTC, datetime

import numpy as np
import pytest

from streamdbn import limits
from streamdbn.ingest.given import as_messages
from streamdbn.ingest.rejections import Rejection
from tests.support import models

GOOD = {"entity": "p", "time": "2026-01-01T10:00:12Z", "temperature": 61}
NOW = datetime(2026, 1, 1, 10, 1, tzinfo=UTC).timestamp()


def process(records, spec=None, **time):
    return models.operator(spec or models.pump(), time={"slice": "1m", **time}).process(records, now=NOW)


def with_(**fields):
    return json.dumps({name: value for name, value in (GOOD | fields).items() if value is not ...}).encode()


BAD = [
    (with_(note="x" * limits.RECORD_BYTES), "too_large", "1,000,000 bytes"),
    (b"", "malformed", "it is empty"),
    (b"{not json", "malformed", "line 1 column 2"),
    (b"[1, 2]", "malformed", "a list of length 2"),
    (b"null", "malformed", "not a JSON object"),
    (b'{"entity": "\xff"}', "malformed", "UTF-8"),
    (b'{"entity": "\\ud800", "time": 1767261600, "temperature": 1}', "malformed", "not JSON"),
    (b"[" * 100_000, "malformed", "recursion limit"),
    (b'{"entity": "p", "note": ' + b"[" * 5000 + b"]" * 5000 + b"}", "malformed", "recursion limit"),
    (with_().replace(b"61", b"nan"), "malformed", "bare word nan. Write null"),
    (b"pump,asset=p temperature=61 1767261612", "malformed", "line protocol"),
    (with_() + with_(), "malformed", "trailing characters"),
    (with_(entity=...), "no_entity", "no `entity`"),
    (with_(entity="", time="soon"), "no_entity", "no `entity`"),
    (with_(entity=["p"]), "no_entity", "a list"),
    (with_(entity=3.56938e14), "no_entity", "a string or a whole number"),
    (with_(entity=True), "no_entity", "True"),
    (with_(entity="é" * 513), "no_entity", "1,024 bytes"),
    (with_(time=...), "bad_time", "no `time`"),
    (with_(time="yesterday", temperature="hot"), "bad_time", "'yesterday' cannot be read"),
    (with_(time=17), "bad_time", "`slice: step`"),
    (with_(time=134117352120000000), "bad_time", "FILETIME"),
    (with_(time=639028584120000000), "bad_time", ".NET"),
    (with_(time=20260101100012), "bad_time", "'%Y%m%d%H%M%S'"),
    (with_(time=260101100012), "bad_time", "'%y%m%d%H%M%S'"),
    (with_(time=46023.41), "bad_time", "1899-12-30"),
    (with_(time=123456789), "bad_time", "would be in 1973"),
    (with_(time="10:00:12"), "bad_time", "has no date"),
    (with_(time="01/01/2026 10:00"), "bad_time", "`input.time.format`"),
    (with_(time="2026-01-01 05:00:12 EST"), "bad_time", "`time.zone` is UTC"),
    (with_(time=True), "bad_time", "True"),
    (with_(time=math.nan), "bad_time", "nan"),
    (with_(time=10**400), "bad_time", "ahead"),
    (with_(time=1e300), "bad_time", "ahead"),
    (with_(time="2026-01-01T10:06:01Z"), "bad_time", "more than 5m ahead"),
    (with_(time="0001-01-01T00:00:00+05:00"), "bad_time", "before 1600"),
    (with_(health="wron"), "bad_value", "Did you mean 'worn'"),
    (with_(health=1), "bad_value", "health is 1"),
    (with_(health=["ok"]), "bad_value", "a list"),
    (with_(temperature="hot"), "bad_value", "'hot', which is not a number"),
    (with_(temperature="Hvo="), "bad_value", "`decimal: SCALE`"),
    (with_(temperature="61 °C"), "bad_value", "the unit '°C'"),
    (with_(temperature=True), "bad_value", "True"),
    (with_(temperature=math.inf), "bad_value", "infinite"),
    (with_(vibration=-math.inf), "bad_value", "infinite"),
    (with_(temperature=10**400), "bad_value", "infinite"),
    (with_().replace(b"61", b"1e999"), "bad_value", "infinite"),
    (with_(temperature=3.4e38), "bad_value", "`valid` or `missing`"),
    (with_(health={"ok": 1}), "bad_value", "not soft evidence"),
    (with_(health={"likelihood": {"ok": 1, "worn": 1}}), "bad_value", "omits failed"),
    (with_(health={"likelihood": {"ok": 1, "worn": 1, "fialed": 1}}), "bad_value", "Did you mean 'failed'"),
    (with_(health={"likelihood": {"ok": 1, "worn": -1, "failed": 1}}), "bad_value", "health=worn is -1"),
    (with_(health={"likelihood": {"ok": 1, "worn": None, "failed": 1}}), "bad_value", "health=worn is None"),
    (with_(health={"likelihood": {"ok": 0, "worn": 0, "failed": 0}}), "bad_value", "zero for every state"),
    (with_(reset="maybe"), "bad_value", "`reset` is 'maybe'"),
    (with_(temperature=None, vibration=8.88), "no_evidence", "no usable reading"),
    (with_(temperature=math.nan, health=""), "no_evidence", "no usable reading"),
    (with_(temperature=..., vibration=51, reset=False), "no_evidence", "no usable reading"),
]


@pytest.mark.mostly_slow
@pytest.mark.parametrize(("record", "reason", "words"), BAD, ids=[f"{k}-{case[1]}" for k, case in enumerate(BAD)])
def test_a_bad_record_is_rejected_alone_and_changes_no_belief(record, reason, words):
    before, after = with_(time="2026-01-01T09:59:00Z"), with_(time="2026-01-01T10:01:00Z")
    output = process([before, record, after])
    (rejection,) = output.rejections
    assert (rejection["reason"], rejection["source"]) == (reason, {"line": 2})
    assert words in rejection["message"]
    assert (
        rejection["original"].encode() if "original" in rejection else base64.b64decode(rejection["original_base64"])
    ) == record
    assert output.lines == process([before, after]).lines


def test_a_record_is_judged_the_same_in_any_batch():
    records = [record for record, _, _ in BAD]
    together = [(each["reason"], each["message"]) for each in process(records).rejections]
    operator = models.operator(models.pump(), time={"slice": "1m"})
    assert together == [
        (each["reason"], each["message"]) for record in records for each in operator.process(record, NOW).rejections
    ]


def test_mutated_records_are_all_applied_or_rejected():
    random = np.random.default_rng(0)
    source = with_(
        health={"likelihood": {"ok": 1, "worn": 0.5, "failed": 2e-3}}, duty="light", reset=False, vibration=1.5
    )
    pieces = [
        b"",
        b"0",
        b"-",
        b'"',
        b"{",
        b"}",
        b"[",
        b",",
        b":",
        b"e99",
        b"null",
        b"true",
        b"NaN",
        b"\\",
        b"\xc3",
        b"\0",
    ]
    cuts = zip(
        random.integers(len(source), size=6000),
        random.integers(6, size=6000),
        random.integers(len(pieces), size=6000),
        strict=True,
    )
    operator = models.operator(models.pump(), time={"slice": "1m"})
    output = operator.process((source[:at] + pieces[piece] + source[at + length :] for at, length, piece in cuts), NOW)
    assert operator.counts["accepted"] + len(output.rejections) == 6000
    assert {each["reason"] for each in output.rejections} >= {"malformed", "no_entity", "bad_time", "bad_value"}
    assert all(abs(sum(record["posterior"]["health"].values()) - 1) < 1e-9 for record in output.posteriors)


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    "time",
    [
        "2026-01-01 10:00:12",
        "2026-01-01T15:30:12.5+05:30",
        "2026-01-01t10:00:12z",
        "20260101T100012Z",
        "2026-01-01T10:00:12.123456789Z",
        "2026-01-01 10:00:12 UTC",
        "2026-01-01 11:00:12 +0100 CET",
        "Thu, 01 Jan 2026 10:00:12 GMT",
        "Jan 1, 2026 10:00:12 AM",
        "2026/1/1 10:00:12",
        "1767261612",
        1767261612,
        1767261612.25,
        1767261612000,
        1767261612000000,
        1767261612000000000,
        datetime(2026, 1, 1, 10, 0, 12, tzinfo=UTC),
        np.datetime64("2026-01-01T10:00:12"),
        np.int64(1767261612),
    ],
)
def test_every_form_of_time_gives_the_same_slice(time):
    assert process(GOOD | {"time": time}).lines == process(GOOD).lines != b""


def test_a_time_with_no_offset_is_in_the_configured_zone_unless_that_is_ambiguous():
    output = process(
        [GOOD | {"time": "2026-01-01T11:00:12"}, GOOD | {"time": "2025-10-26T02:30:00"}], zone="Europe/Berlin"
    )
    assert output.lines == process(GOOD).lines
    assert "when the clocks change" in output.rejections[0]["message"]


def test_steps_are_whole_numbers():
    output = models.operator(models.pump()).process(
        GOOD | {"time": time} for time in [-2, 3.0, "4", 4.5, "2026-01-01", 10**19]
    )
    assert [(record["slice"], record["time"]) for record in output.posteriors] == [(-2, -2), (3, 3), (4, 4)]
    assert [each["reason"] for each in output.rejections] == ["bad_time"] * 3


@pytest.mark.parametrize("states", [["true", "false", "3"], ["true", "1", "0"], ["3", "false", "on"]])
def test_numbers_and_booleans_match_states_of_those_names(states):
    spec = {"variables": {"x": {"states": states, "table": [0.2, 0.3, 0.5]}}}
    for state in states:
        value = json.loads(state) if state != "on" else state
        for record in ({"x": state}, {"x": value}, {"x": value, "note": [[[[1]]]]}):
            assert process(GOOD | record, spec).posteriors[0]["posterior"]["x"][state] == 1
    if "1" not in states:
        assert process(GOOD | {"x": 1}, spec).rejections[0]["reason"] == "bad_value"


def test_unknown_fields_are_counted_and_named_once(caplog):
    operator = models.operator(models.pump())
    with caplog.at_level(logging.WARNING, "streamdbn"):
        for t in range(5):
            assert operator.process(GOOD | {"time": t, "vibraton": 1, "tags": {"site": "a"}}).posteriors
        assert operator.counts["unknown_fields"] == 10
        assert ["Did you mean 'vibration'" in message for message in caplog.messages] == [True, False]
        operator.process(GOOD | {"time": 6, f"field{k}": 1} for k in range(1000))
    assert len(caplog.messages) == limits.UNKNOWN_FIELDS


def test_names_stay_text_in_the_output():
    names = ['a"b\\c\n\x00', "é😀", "<script>", "x" * 1024, "\x01" * 1024]
    spec = {"name": 'm"', "variables": {"é v": {"states": ['"', "\n"], "table": [0.5, 0.5]}}}
    output = process([{"entity": name, "time": GOOD["time"], "é v": "\n"} for name in [*names, 7]], spec)
    assert [json.loads(line)["entity"] for line in output.lines.splitlines()] == [*names, "7"]
    assert output.posteriors[0]["posterior"] == {"é v": {'"': 0, "\n": 1}}


def test_numbers_are_written_to_twelve_significant_digits():
    spec = {"variables": {"x": {"states": ["a", "b"], "table": [0.5, 0.5]}, "y": {"gaussian": {"mean": 0, "sd": 1}}}}
    random = np.random.default_rng(0)
    odds = [
        *10.0 ** np.arange(-307, 1),
        *10 ** random.uniform(-307, 0, 500),
        *random.random(500),
        1.00000000000049e-5,
        0.999999999999951e-4,
    ]
    readings = 10 ** random.uniform(-2, 7.9, len(odds))
    records = (
        {"entity": k, "time": 0, "x": {"likelihood": {"a": p, "b": 1 - p}}, "y": y}
        for k, (p, y) in enumerate(zip(odds, readings, strict=True))
    )
    published = [json.loads(line) for line in models.operator(spec).process(records).lines.splitlines()]
    np.testing.assert_allclose([record["posterior"]["x"]["a"] for record in published], odds, rtol=5.1e-12)
    np.testing.assert_allclose(
        [record["log_likelihood"] for record in published],
        np.log(0.5 / math.sqrt(2 * math.pi)) - readings**2 / 2,
        rtol=5.1e-12,
    )
    assert all(type(p) is float for record in published for p in record["posterior"]["x"].values())


@pytest.mark.parametrize(
    "original", [b"x" * 50_000, "é".encode() * 25_000, b"\x01" * 50_000, b"\xff" * 50_000], ids=range(4)
)
def test_an_original_is_cut_only_as_far_as_its_message_needs(original):
    rejection = Rejection("malformed", "why", 1, None, original)
    assert 8000 < len(data := rejection.encode({"line": 1}, 10_000)) <= 10_000
    assert json.loads(data)["cut"] is True
    assert "cut" not in json.loads(rejection.encode({"line": 1}, 400_000))


def test_booleans_match_the_states_true_and_false_in_any_case():
    spec = {"variables": {"x": {"states": ["False", "True"], "table": [0.5, 0.5]}}}
    assert process(GOOD | {"x": True}, spec).posteriors[0]["posterior"]["x"] == {"False": 0, "True": 1}


@pytest.mark.parametrize("states", [["false", "true"], ["False", "True"], ["0", "1"]])
@pytest.mark.parametrize("value", [True, 1, 1.0, "1", "TRUE", "true"])
def test_a_boolean_is_read_in_any_spelling(states, value):
    spec = {"variables": {"x": {"states": states, "table": [0.5, 0.5]}}}
    assert process(GOOD | {"x": value}, spec).posteriors[0]["posterior"]["x"][states[1]] == 1


@pytest.mark.parametrize(("written", "name"), [("p ", "p"), (" p", "p"), (7.0, "7")])
def test_padding_and_floats_do_not_split_an_entity(written, name):
    assert process(GOOD | {"entity": written}).posteriors[0]["entity"] == name


@pytest.mark.parametrize("mapping", [None, {"entity": "entity"}])
def test_a_mapping_is_judged_as_its_json_is(mapping):
    readable = [record for record, reason, _ in BAD if reason != "malformed"]
    odd = [{"entity": "\ud800"}, {"time": 10**30}, {"note": [[[[[[[1]]]]]]]}, {"note": ("a", 1)}, {7: 1}, {"note": {}}]
    records = [*map(json.loads, readable), *(GOOD | fields for fields in odd), *[GOOD] * 150]
    texts = [json.dumps(record, separators=(",", ":")) for record in records]

    def outcome(batches):
        operator = models.operator(models.pump(), time={"slice": "1m"}, input=mapping)
        outputs = [operator.process(batch, NOW) for batch in batches]
        return b"".join(each.lines for each in outputs), [one for each in outputs for one in each.rejections]

    assert outcome(records) == outcome([records]) == outcome([texts])


def test_a_plain_mapping_is_not_written_as_json():
    record = GOOD | {"health": {"likelihood": {"ok": 1, "worn": 0.5, "failed": 0}}}
    assert as_messages([record], first_line=1).values[0] is record
