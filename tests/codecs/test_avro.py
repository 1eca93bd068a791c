import io
import json
from datetime import UTC, date, datetime, time
from decimal import Decimal

import fastavro
import pytest

import streamdbn
from streamdbn.config import build_config
from tests.support.framed_input import (
    FLAT,
    NOW,
    P7,
    PUMP,
    T,
    assert_rejected_alone,
    config_for,
    decode,
    posteriors,
    route,
)
from tests.support.places import DATA
from tests.support.registry import framed, record_of

GOOD = framed(1, FLAT, P7)


def logical(kind, name, **more):
    return {"type": kind, "logicalType": name, **more}


def test_a_real_message_under_an_avro_section_gives_the_posterior_of_its_flat_record(registry):
    saved = json.loads((DATA / "payloads" / "09_avro_confluent.json").read_text())
    registry.hold(saved["schema_id"], saved["schema"])
    mapping = {"entity": "asset", "time": "ts", "variables": {"temperature": "temp"}}
    config = build_config(PUMP | {"input": mapping, "avro": {"registry": registry.url}})
    value = bytes.fromhex(saved["value_hex"])
    assert streamdbn.Operator(config).process(value, NOW).lines == posteriors(P7)
    assert posteriors(*route(config, [value], [None]).values) == posteriors(P7)


def test_decimals_references_and_avro_keys_are_read(registry):
    inner = record_of("Inner", temperature=logical("bytes", "decimal", precision=5, scale=2))
    registry.hold(5, inner, "inner")
    references = [{"name": "Inner", "subject": "inner", "version": 1}]
    registry.hold(2, record_of(time="long", at="Inner"), references=references)
    registry.hold(3, "string")
    registry.hold(4, key := record_of(id="string"))
    value = framed(2, record_of(time="long", at=inner), {"time": T, "at": {"temperature": Decimal("79.30")}})
    for mapping, name in [({}, framed(3, "string", "p7")), ({"entity": "$key.id"}, framed(4, key, {"id": "p7"}))]:
        routed = route(config_for(registry, {"readings": "at", **mapping}), [value], [name])
        assert (routed.keys, posteriors(*routed.values)) == ([b"p7"], posteriors(P7))


def test_a_union_of_references_is_read(registry):
    events = {"Repair": record_of("Repair", reset="boolean"), "Reading": FLAT}
    for number, (name, schema) in enumerate(events.items(), 5):
        registry.hold(number, schema, name)
    registry.hold(2, list(events), references=[{"name": name, "subject": name, "version": 1} for name in events])
    assert decode(registry, framed(2, list(events.values()), P7)) == P7


def test_logical_types_are_as_json_would_have_them_at_any_depth(registry):
    schema = record_of(
        at=["null", logical("long", "timestamp-millis")],
        days={"type": "array", "items": logical("int", "date")},
        clocks={"type": "map", "values": logical("long", "time-micros")},
        id=logical("string", "uuid"),
        other=logical("long", "made-up"),
    )
    registry.hold(2, schema)
    name = "0A1B2C3D-0000-4000-8000-00000000000F"
    at = datetime(2026, 1, 1, 10, tzinfo=UTC)
    datum = {"at": at, "days": [date(2026, 2, 3)], "clocks": {"a": time(4, 5)}, "id": name, "other": 7}
    with pytest.warns(UserWarning, match="made-up"):
        message = framed(2, schema, datum)
    assert decode(registry, message) == {
        "at": "2026-01-01T10:00:00+00:00",
        "days": ["2026-02-03"],
        "clocks": {"a": "04:05:00"},
        "id": name.lower(),
        "other": 7,
    }
    assert fastavro.schemaless_reader(io.BytesIO(message[5:]), schema)["at"] == at


@pytest.mark.parametrize(
    ("kind", "default"),
    [("double", "NaN?"), ("string", None), (["null", "int"], "none"), ({"type": "array", "items": "int"}, 0)],
)
def test_an_invalid_default_does_not_matter(registry, kind, default):
    schema = record_of(entity="string", time="long", temperature="double", spare=kind)
    spare = {"double": 1.0, "string": "a"}.get(str(kind), [] if isinstance(kind, dict) else None)
    message = framed(2, schema, P7 | {"spare": spare})
    schema["fields"][-1]["default"] = default
    registry.hold(2, schema)
    assert posteriors(*route(config_for(registry), [message]).values) == posteriors(P7)


INVALID = {
    "the end of time": (logical("long", "timestamp-millis"), 2**63 - 1),
    "before the year 1": (logical("long", "local-timestamp-micros"), -(2**62)),
    "a day past the year 9999": (logical("int", "date"), 2**31 - 1),
    "the hour 25": (logical("int", "time-millis"), 25 * 3_600_000),
    "a text that is no UUID": (logical("string", "uuid"), "none"),
    "a decimal with no precision": (logical("bytes", "decimal"), b"\1"),
    "a huge decimal": (logical("bytes", "decimal", precision=5), b"\1" * 900_000),
}


def with_spare(registry, kind, value):
    types = {"entity": "string", "time": "long", "temperature": "double"}
    registry.hold(2, record_of(**types, spare=kind))
    return framed(2, record_of(**types, spare=kind["type"]), P7 | {"spare": value})


@pytest.mark.mostly_slow
@pytest.mark.parametrize("case", [*INVALID, "an empty UUID"])
def test_an_invalid_logical_value_does_not_matter_in_a_field_that_nothing_uses(registry, case):
    message = with_spare(registry, *INVALID.get(case, (logical("string", "uuid"), "")))
    assert posteriors(*route(config_for(registry), [message]).values) == posteriors(P7)


@pytest.mark.mostly_slow
@pytest.mark.parametrize("case", INVALID)
def test_an_invalid_logical_value_is_no_time_and_no_reading(registry, case):
    message = with_spare(registry, *INVALID[case])
    for mapping, reason in [({"time": "spare"}, "bad_time"), ({"variables": {"current": "spare"}}, "bad_value")]:
        (rejection,) = streamdbn.Operator(config_for(registry, mapping)).process(message, NOW).rejected
        assert rejection.reason == reason


def chain_of_named_types(length):
    """Each field's type is shallow as it is written, and holds the one before by its name."""
    links = {f"f{k}": record_of(f"T{k}", inner=f"T{k - 1}" if k else "int") for k in range(length)}
    return record_of(**links)


def doubling_nulls(levels):
    schema = record_of("T0", a="null")
    for level in range(1, levels):
        schema = record_of(f"T{level}", a=schema, b=f"T{level - 1}")
    return schema


BAD_SCHEMAS = {
    "not Avro": ({"type": "object"}, b"", "not Avro"),
    "recursive": (record_of("Chain", next=["null", "Chain"]), b"\2" * 500_000, "refers to itself"),
    "deep by names": (chain_of_named_types(100), b"\0" * 100, "over 64 levels"),
    "endless array": ({"type": "array", "items": "null"}, b"\xfe" * 7 + b"\1", "items hold nothing"),
    "a billion nulls": (doubling_nulls(30), b"", "values that hold nothing"),
}


@pytest.mark.parametrize("case", BAD_SCHEMAS)
def test_a_message_with_an_unusable_schema_is_rejected_alone(registry, case):
    schema, body, words = BAD_SCHEMAS[case]
    registry.hold(2, schema)
    assert_rejected_alone(registry, b"\0\0\0\0\2" + body, GOOD, words)


@pytest.mark.parametrize(("message", "words"), [(GOOD[:-1], "does not fit"), (GOOD + b"x", "longer than its schema")])
def test_a_damaged_message_is_rejected_alone(registry, message, words):
    assert_rejected_alone(registry, message, GOOD, words)
