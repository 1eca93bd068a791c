import json
from pathlib import Path

import numpy as np
import pytest

import streamdbn
from streamdbn.config import build_config, load_config
from streamdbn.errors import ConfigError
from streamdbn.ingest.mapper import RECORDS_IN_MESSAGE
from streamdbn.ingest.messages import Messages
from streamdbn.ingest.routing import Router
from streamdbn.operator.processor import Processor
from streamdbn.tracking.compiled import CompiledModel
from streamdbn.tracking.tracker import Tracker
from tests.support.places import DATA

CONFIGS = Path(__file__).parents[2] / "config"
T = 1767261600
NOW = (T + 86_400) * 10**6
TEMP = {"temperature": "temp"}
P7 = {"entity": "p7", "time": T, "temperature": 79.3}


def configured(mapping=None):
    if isinstance(mapping, str):
        return load_config(CONFIGS / mapping)
    return build_config({"model": CONFIGS / "pump.model.yaml", "time": {"slice": "1m"}, "input": mapping})


def as_bytes(value):
    return (
        value
        if value is None or isinstance(value, bytes)
        else (value if isinstance(value, str) else json.dumps(value)).encode()
    )


def on_kafka(values, keys=None, headers=None):
    return Messages(
        list(map(as_bytes, values)),
        np.arange(len(values)) + 100,
        list(map(as_bytes, keys or [None] * len(values))),
        lambda index: (T + index) * 1000,
        lambda index: [("trace", b"\xff"), *((name, as_bytes(value)) for name, value in (headers or {}).items())],
    )


def process(config, messages, mapped=True):
    compiled = CompiledModel(config)
    return Processor(compiled, mapped).process(Tracker(compiled), messages, NOW)


def in_two_stages(config, messages):
    routed = Router(config).route(messages, NOW)
    return routed, process(config, Messages(routed.values, routed.indices, routed.keys), mapped=False)


def operate(mapping, records):
    return streamdbn.Operator(configured(mapping)).process(records, now=NOW / 1e6)


PAYLOADS = {
    "01_telegraf": ("telegraf.yaml", [P7 | {"vibration": 2.7}]),
    "02_debezium_narrow": ("debezium.yaml", [P7]),
    "04_thingsboard_gateway": (
        "thingsboard.yaml",
        [P7, P7 | {"time": T + 60, "temperature": 79.6}, {"entity": "p8", "time": T, "vibration": 3}],
    ),
    "05_azure_iothub_connect": (
        {"entity": "deviceId", "time": "properties.iothub-creation-time-utc", "readings": "content", "variables": TEMP},
        [P7],
    ),
    "06_hono": ({"entity": "$headers.device_id", "time": "$headers.creation-time", "variables": TEMP}, [P7]),
    "07_ditto": (
        {
            "entity": {"field": "$key", "match": ":(.+)"},
            "time": "timestamp",
            "narrow": {"name": {"field": "path", "match": "^/features/([^/]+)"}, "value": "value"},
            "variables": TEMP,
        },
        [P7],
    ),
    # The metric's own clock is wrong, and its reading is the model's sentinel for temperature.
    "10_sparkplug_json_bad_clock": (
        {
            "each": "metrics",
            "entity": {"field": "$key", "match": "([^/]+)$"},
            "time": "$message.timestamp",
            "narrow": {"name": "name", "value": "value"},
            "variables": {"current": "temp"},
        },
        [{"entity": "p7", "time": T, "current": 888.8}],
    ),
}


@pytest.mark.parametrize("name", PAYLOADS)
def test_real_payloads_give_the_posteriors_of_their_flat_records_on_every_path(name):
    mapping, flat = PAYLOADS[name]
    saved = json.loads((DATA / "payloads" / f"{name}.json").read_text())
    messages, expected = on_kafka([saved["value"]], [saved["key"]], saved["headers"]), operate(None, flat).lines
    assert expected.count(b"\n") == len(flat)
    assert process(configured(mapping), messages).lines == expected
    assert in_two_stages(configured(mapping), messages)[1].lines == expected
    assert operate(mapping, [saved]).lines == expected


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("mapping", "message", "flat"),
    [
        ({"entity": "asset"}, {"asset": 7, "time": T, "temperature": "61"}, {"entity": "7", "temperature": 61}),
        ({"entity": {"constant": "one"}}, {"time": T, "temperature": 79.3}, {"entity": "one"}),
        ({"entity": ["site", "id"]}, P7 | {"site": "a", "id": 1}, {"entity": "a 1"}),
        ({"time": {"field": "at", "format": "%d.%m.%Y %H:%M"}}, P7 | {"at": "01.01.2026 10:01"}, {"time": T + 60}),
        ({"time": {"field": "time", "plus": {"field": "dt", "unit": "ms"}}}, P7 | {"dt": 60_000}, {"time": T + 60}),
        ({"time": {"field": "time", "plus": "dt"}}, P7, {}),
        ({"quality": {"field": "q", "good": ["Good", 192]}}, P7 | {"q": "192"}, {}),
        (
            {"variables": {"current": {"scale": 2, "quality": {"field": "q", "bad": ["bad"]}}}},
            P7 | {"current": "???", "q": "BAD"},
            {},
        ),
        ({"variables": {"temperature": "a.b"}}, P7 | {"a.b": 1, "a": {"b": 2}}, {"temperature": 1}),
        ({"variables": {"temperature": "a.1"}}, P7 | {"a": [5, 6]}, {"temperature": 6}),
        (
            {"variables": {"temperature": {"scale": 0.5, "offset": -3}}},
            P7 | {"temperature": "130"},
            {"temperature": 62},
        ),
        ({"variables": {"temperature": {"decimal": 1}}}, P7 | {"temperature": "/w=="}, {"temperature": -0.1}),
        ({"variables": {"temperature": {"decimal": 0}}}, P7 | {"temperature": {"scale": 2, "value": "Hvo="}}, {}),
        ({"variables": {"current": {"labels": {-1: None}, "scale": 2}}}, P7 | {"current": -1.0}, {}),
        ({"variables": {"health": {"field": "x", "bins": [1, 2]}}}, P7 | {"x": 1}, {"health": "worn"}),
        ({"variables": {"health": {"field": "x", "bins": [1, 2]}}}, P7 | {"x": 0.99}, {"health": "ok"}),
        ({"variables": {"duty": {"labels": {1: "light", "true": "heavy"}}}}, P7 | {"duty": True}, {"duty": "heavy"}),
        ({"variables": {"low_inlet": "low"}}, P7 | {"low": True}, {"low_inlet": "true"}),
        (
            {"variables": {"current": {"jmespath": "max(phases[?ok].amps)"}}},
            P7 | {"phases": [{"ok": True, "amps": 9}, {"ok": False, "amps": 99}, {"ok": True, "amps": 12}]},
            {"current": 12},
        ),
        ({"each": "pumps.rows"}, {"time": T, "pumps": [{"entity": "p7", "rows": [{"temperature": 79.3}]}]}, {}),
        (
            {"narrow": {"name": "n", "value": "v"}, "each": "all"},
            {"entity": "p7", "time": T, "all": [{"n": n, "v": 9} for n in ("rpm", "current", "temperature")]},
            {"current": 9, "temperature": 9},
        ),
    ],
)
def test_a_mapped_message_equals_its_flat_record(mapping, message, flat):
    output = operate(mapping, [message])
    assert not output.rejections
    assert output.lines == operate(None, [P7 | flat]).lines


def test_a_reset_can_be_mapped():
    events = [P7 | {"health": "worn"}, P7 | {"time": T + 60, "event": "repair", "health": "ok"}]
    assert operate({"reset": {"jmespath": "event == 'repair'"}}, events).posteriors[1]["posterior"]["health"]["ok"] == 1


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("mapping", "message", "reason", "words"),
    [
        ({"entity": "a.b"}, b"{oops", "malformed", "not JSON"),
        ({"entity": "a.b"}, b" " * 1_000_001, "too_large", "1,000,000 bytes"),
        ({"entity": "a.b"}, [1] * (RECORDS_IN_MESSAGE + 1), "too_large", "50,000 records"),
        ({"each": "*", "entity": "$name"}, {"x" * 100_000: [{}] * 40_000}, "too_large", "16 MiB"),
        ({"entity": "a.b"}, P7, "no_entity", "no entity at 'a.b'"),
        ({"entity": {"field": "entity", "match": "q(.)"}}, P7, "no_entity", "does not match"),
        ({"each": "after"}, {"after": None}, "malformed", "no record at 'after'"),
        ({"time": {"format": "%d.%m.%Y"}}, P7, "bad_time", "does not fit"),
        ({"variables": {"temperature": {"scale": 2}}}, P7 | {"temperature": "hot"}, "bad_value", "not a number"),
        ({"variables": {"temperature": {"scale": 1e308}}}, P7, "bad_value", "infinite"),
        ({"variables": {"temperature": {"decimal": 2}}}, P7 | {"temperature": "79.3"}, "bad_value", "base64"),
        ({"variables": {"temperature": {"decimal": 0}}}, P7 | {"temperature": "1450"}, "bad_value", "Remove `decimal`"),
        ({"quality": {"field": "q", "good": [1]}}, P7 | {"q": 0}, "no_evidence", "bad quality"),
        ({"time": {"field": "time", "plus": "dt"}}, P7 | {"dt": "soon"}, "bad_time", "`input.time.plus`"),
        ({"time": {"format": "%Y%m%d"}}, P7 | {"time": 2025111}, "bad_time", "leading zeros"),
        ({"variables": {"current": {"jmespath": "abs(entity)"}}}, P7, "bad_value", "JMESPath"),
        ({"variables": {"temperature": "temp"}}, P7, "no_evidence", "no usable reading"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_rejection_shows_the_original_message_and_its_source(mapping, message, reason, words):
    config, messages = configured(mapping), on_kafka([message], ["p7"])
    (rejection,) = process(config, messages).rejected
    assert (rejection.reason, rejection.position, rejection.original) == (reason, 100, as_bytes(message))
    assert words in rejection.message
    assert Router(config).route(messages, NOW).rejected == [rejection]


def test_bad_records_in_a_message_share_one_rejection_and_the_rest_are_applied():
    rows = [P7, P7 | {"time": "soon"}, P7 | {"time": T + 60}, P7 | {"time": "later"}]
    output = operate({"each": "rows"}, [{"rows": rows}])
    assert output.lines == operate(None, rows).lines
    assert [each["message"][:54] for each in output.rejections] == [
        "Records 2, 4 are rejected, of the 4 in this message. T"
    ]


def test_a_message_with_no_key_is_rejected_with_both_remedies():
    (rejection,) = process(configured(), on_kafka([P7])).rejected
    assert "Key the messages by entity" in rejection.message
    assert "`input.entity`" in rejection.message


@pytest.mark.parametrize("mapping", [None, {"entity": "entity"}])
def test_routing_and_then_processing_equals_processing(mapping):
    random = np.random.default_rng(0)
    choices = {
        "time": [None, "soon", "1971-01-01T00:00:00.5Z", *(T + 30 * np.arange(20)).tolist()],
        "temperature": [None, 61.123456789012345, "70", 888.8, "hot", float("nan"), float("inf")],
        "health": [None] * 9 + ["worn", {"likelihood": {"ok": 1, "worn": 0.5, "failed": "0.1"}}],
        "low_inlet": [None, True, "false"],
        "reset": [None] * 30 + [True, "true", False],
        "note": [None, [[[[1]]]]],
    }
    keys = [f"p{k}" for k in random.integers(9, size=1500)]
    values = [{"entity": key} | {n: c[random.integers(len(c))] for n, c in choices.items()} for key in keys]
    config, messages = configured(mapping), on_kafka(values, keys)
    (routed, second), direct = in_two_stages(config, messages), process(config, messages)
    assert second.lines == direct.lines
    assert len(routed.rejected) + len(routed.values) == 1500
    assert len(routed.rejected) + len(second.rejected) == len(direct.rejected)
    assert routed.keys == [keys[index].encode() for index in routed.indices]
    unstamped = [k for k, index in enumerate(routed.indices) if values[index]["time"] is None]
    assert routed.times[unstamped].tolist() == ((T + routed.indices[unstamped]) * 10**6).tolist() != []


def test_mutated_messages_are_all_applied_or_rejected():
    random = np.random.default_rng(0)
    source = as_bytes({name: [{"ts": T, "values": {"temp": "79", "vib": 0.02}}] * 2 for name in ("a", "b")})
    pieces = [b"", b"0", b'"', b"[", b"{}", b"[]", b"null", b"e999", b"\xc3", b'"x":1,']
    cuts = zip(*(random.integers(most, size=4000) for most in (len(source), 30, len(pieces))), strict=True)
    routed = Router(configured("thingsboard.yaml")).route(
        on_kafka([source[:at] + pieces[piece] + source[at + length :] for at, length, piece in cuts]), NOW
    )
    assert {*routed.indices.tolist(), *(each.position - 100 for each in routed.rejected)} == set(range(4000))
    assert len(routed.values) > 100


def test_a_jmespath_on_an_absent_field_is_a_missing_reading_and_what_it_reads_is_not_unknown(caplog):
    variables = {"current": {"field": "amps", "jmespath": "max(@)"}, "vibration": {"jmespath": "axes[:1] | [0]"}}
    output = streamdbn.Operator(configured({"variables": variables})).process(P7 | {"axes": [2.5, 9]})
    assert output.lines == streamdbn.Operator(configured()).process(P7 | {"vibration": 2.5}).lines != b""
    assert "Ignoring" not in caplog.text


def test_a_path_that_never_finds_a_value_is_named_once(caplog):
    operator = streamdbn.Operator(configured({"variables": {"current": "motor.amps", "vibration": "motor.rms"}}))
    for _ in range(3):
        operator.process([P7 | {"motor": {"amp": 9, "rms": 2}}] * 600)
    assert [each.message for each in caplog.records if "No record so far" in each.message] == [
        "No record so far has a value at 'motor.amps'. Check `input.variables.current`."
    ]


@pytest.mark.parametrize(
    ("source", "written", "utc"),
    [
        ({"format": "%d.%m.%Y %H:%M %Z"}, "01.12.2025 10:00 GMT", "2025-12-01T10:00"),
        ({"format": "%d.%m.%Y %H:%M %Z"}, "26.10.2025 02:30 CEST", "2025-10-26T00:30"),
        ({"format": "%d.%m.%Y %H:%M %Z"}, "26.10.2025 02:30 CET", "2025-10-26T01:30"),
        ({"format": "%Y-%m-%dT%H:%MZ"}, "2025-12-01T10:00Z", "2025-12-01T10:00"),
        ({"format": "%m/%d/%y %H:%M %p"}, "12/01/25 03:00 PM", "2025-12-01T14:00"),
        ({"format": "%m/%d/%y %H:%M %p"}, "12/01/25 12:10 AM", "2025-11-30T23:10"),
        ({"format": "%m/%d/%y %H:%M %p"}, "12/01/25 15:00 PM", "2025-12-01T14:00"),
        ({"format": "%Y %j %H%M"}, "2025 335 130", "2025-12-01T00:30"),
        ({"format": "%Y %j %H%M"}, "2025 335 5", "2025-11-30T23:05"),
        ({"format": "%Y %j %H%M"}, "2025 335 2400", "2025-12-01T23:00"),
        ({"format": "%d.%m.%y %H:%M:%S"}, "24.12.24 24:00:00", "2024-12-24T23:00"),
        ({"format": "%Y%m%d%H%M%S"}, 20251201110000, "2025-12-01T10:00"),
        (
            {"constant": "1601-01-01T00:00Z", "plus": {"field": "time", "unit": "100ns"}},
            134090568e9,
            "2025-12-01T10:00",
        ),
        ({"constant": "0001-01-01T00:00Z", "plus": {"field": "time", "unit": "100ns"}}, 6390018e11, "2025-12-01T10:00"),
        ({"constant": "1899-12-30", "plus": {"field": "time", "unit": "d"}}, 45992.4583333333, "2025-12-01T10:00"),
    ],
)
def test_a_mapped_time_is_the_instant_that_was_meant(source, written, utc):
    time = {"slice": "1m", "zone": "Europe/Berlin"}
    operator = streamdbn.Operator({"model": CONFIGS / "pump.model.yaml", "time": time, "input": {"time": source}})
    output = operator.process(P7 | {"time": written})
    assert ([each["time"] for each in output.posteriors], output.rejections) == ([f"{utc}:00Z"], [])


@pytest.mark.parametrize(
    ("mapping", "words"),
    [
        ({"time": {"format": "%d.%m.%Y %I:%M"}}, "no AM or PM"),
        ({"quality": "q"}, "`good` or else `bad`"),
        ({"entity": {"plus": "t"}}, "Move it to `input.time`"),
        ({"variables": {"current": {"plus": "t"}}}, "use `offset`"),
        ({"narrow": {"name": "n", "value": {"quality": {"field": "q", "good": 1}}}}, "Move it to `input.quality`"),
    ],
)
def test_a_mapping_that_would_misread_is_refused(mapping, words):
    with pytest.raises(ConfigError, match=words):
        configured(mapping)


def test_narrow_messages_of_other_sensors_are_counted_and_not_rejected(caplog):
    config = configured({"narrow": {"name": "n", "value": "v"}})
    rows = [{"time": T, "n": name, "v": 79.3} for name in ("flow", "temperature", "flow")]
    output = process(config, on_kafka(rows, ["p7"] * 3))
    assert (output.lines, output.rejected) == (operate(None, P7).lines, [])
    assert caplog.text.count("the sensor 'flow'") == 1
    router = Router(config)
    routed = router.route(on_kafka(rows[:1], ["p7"]), NOW)
    assert (routed.values, routed.rejected, router.counts["unknown_fields"]) == ([], [], 1)
