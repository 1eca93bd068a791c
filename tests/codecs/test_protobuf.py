"""Schemas are compiled by protoc, and messages are framed and registered by Confluent's serializer."""

import contextlib
import random
from importlib.resources import files
from pathlib import Path

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient, header_schema_id_serializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory, wrappers_pb2
from google.type import date_pb2
from grpc_tools import protoc

import streamdbn
from streamdbn.codecs import protobuf_values
from streamdbn.codecs.codec import UndecodableError
from streamdbn.codecs.registry_codec import RegistryCodec
from streamdbn.errors import RegistryError
from tests.support.framed_input import FLAT, NOW, P7, T, assert_rejected_alone, config_for, decode, posteriors, route
from tests.support.places import DATA
from tests.support.registry import framed

GOOD = framed(1, FLAT, P7)
AT = {"entity": "p7", "time": {"seconds": T}}
Field = descriptor_pb2.FieldDescriptorProto


@pytest.fixture(scope="module")
def make(tmp_path_factory):
    """Makes a message of a type in the package `plant`."""
    compiled = tmp_path_factory.mktemp("protobuf") / "descriptors"
    folders = [DATA / "protobuf", files("grpc_tools") / "_proto", Path(date_pb2.__file__).parents[2]]
    options = [*(f"-I{folder}" for folder in folders), "--include_imports", f"-o{compiled}"]
    assert protoc.main(["protoc", *options, "pump.proto", "legacy.proto"]) == 0
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString(compiled.read_bytes()).file:
        pool.Add(file)
    return lambda name, **fields: message_factory.GetMessageClass(pool.FindMessageTypeByName(f"plant.{name}"))(**fields)


def serialized(registry, message, field=MessageField.VALUE, headers=None):
    settings = {} if headers is None else {"schema.id.serializer": header_schema_id_serializer}
    serializer = ProtobufSerializer(type(message), SchemaRegistryClient({"url": registry.url}), settings)
    return serializer(message, SerializationContext("in", field, headers))


def read_back(registry, message):
    return decode(registry, serialized(registry, message))


PRESENCE = {
    "a plain field is 0, and the others are missing": ({}, {"vibration": 0.0}),
    "an optional 0 is a reading": ({"temperature": 0.0}, {"vibration": 0.0, "temperature": 0.0}),
    "a wrapped 0 is a reading": ({"current": {"value": 0.0}}, {"vibration": 0.0, "current": 0.0}),
    "a oneof's first state is a reading": ({"cavitation": "no"}, {"vibration": 0.0, "cavitation": "no"}),
    "a oneof's other member is missing": ({"note": "a"}, {"vibration": 0.0}),
    "NaN is missing": ({"vibration": float("nan"), "temperature": 61.0}, {"temperature": 61.0}),
    "an unused time is out of range": ({"serviced": {"seconds": 2**62}}, {"vibration": 0.0}),
    "all are set": (
        {"vibration": 2.9, "temperature": 61.0, "current": {"value": 12.5}, "cavitation": "yes"},
        {"vibration": 2.9, "temperature": 61.0, "current": 12.5, "cavitation": "yes"},
    ),
}


@pytest.mark.mostly_slow
@pytest.mark.parametrize("case", PRESENCE)
def test_presence_decides_between_zero_and_missing(registry, make, case):
    fields, readings = PRESENCE[case]
    message = serialized(registry, make("Reading", **AT, **fields))
    output = streamdbn.Operator(config_for(registry)).process(message, NOW)
    assert output.lines == posteriors({"entity": "p7", "time": T} | readings)


def test_a_field_that_the_writers_version_lacks_is_missing_and_not_zero(registry):
    """Also with type names that are relative and untyped, as Confluent's registry writes them."""
    file = descriptor_pb2.FileDescriptorProto(package="plant", syntax="proto3")
    reading = file.message_type.add(name="Reading")
    reading.field.add(name="at", number=1, type_name="At")
    reading.nested_type.add(name="At").field.add(name="site", number=1, type=Field.TYPE_STRING)
    registry.hold_descriptor(2, file)
    reading.field.add(name="vibration", number=2, type=Field.TYPE_DOUBLE)
    registry.hold_descriptor(3, file)
    codec = RegistryCodec(config_for(registry))
    assert codec.decode(b"\0\0\0\0\3\0\n\0") == {"at": {"site": ""}, "vibration": 0.0}
    assert codec.decode(b"\0\0\0\0\2\0\n\0") == {"at": {"site": ""}}


def test_a_proto2_default_is_no_reading(registry, make):
    message = make("Legacy", entity="p7")
    message.Extensions[message.DESCRIPTOR.file.extensions_by_name["spare"]] = 1
    assert read_back(registry, message) == {"entity": "p7"}


def test_an_empty_message_holds_zeros(registry, make):
    numbers = dict.fromkeys(["signed_long", "unsigned_long", "small", "single"], 0)
    empties = {"raw": b"", "text": "", "singles": [], "states": [], "by_name": {}, "by_number": {}}
    assert read_back(registry, make("Scalars")) == numbers | empties | {"flag": False, "state": "no"}


def test_values_are_those_of_protobufs_own_json_but_for_long_integers_and_bytes(registry, make):
    fields = {
        "signed_long": -(2**63),
        "unsigned_long": 2**64 - 1,
        "small": -3,
        "single": -999.9,
        "flag": True,
        "raw": b"\xff\0",
        "text": "süd",
        "state": 7,
        "singles": [888.8, 0.0],
        "states": ["yes", "no"],
        "by_name": dict.fromkeys("hgfedcba", 0.5),
        "by_number": {3: {"id": "a"}},
    }
    message = make("Scalars", **fields)
    exact = {name: fields[name] for name in ("signed_long", "unsigned_long", "raw")}
    found = read_back(registry, message)
    assert found == json_format.MessageToDict(message, preserving_proto_field_name=True) | exact
    assert list(found["by_name"]) == list("abcdefgh")


def test_a_long_integer_names_an_entity_with_every_digit_and_bytes_may_hold_json(registry, make):
    message = make("Scalars", unsigned_long=2**64 - 1, signed_long=T * 10**9, raw=b'{"temperature": 79.3}')
    config = config_for(registry, {"entity": "unsigned_long", "time": "signed_long", "readings": "raw"})
    routed = route(config, [serialized(registry, message)])
    assert posteriors(*routed.values) == posteriors(P7 | {"entity": str(2**64 - 1)})


def test_well_known_types_are_plain_values(registry, make):
    extra = {"a": [1.5, None, "b", {"c": False}], "d": 0.0}
    message = make(
        "Known",
        elapsed={"seconds": -1, "nanos": -500_000_000},
        count={},
        at={"seconds": T, "nanos": 250_000_000},
        day={"year": 2026, "month": 2, "day": 3},
        clock={"hours": 4},
    )
    json_format.ParseDict(extra, message.extra)
    assert read_back(registry, message) == {
        "elapsed": -1.5,
        "extra": extra,
        "count": 0,
        "at": "2026-01-01T10:00:00.250000+00:00",
        "day": "2026-02-03",
        "clock": "04:00:00",
    }


def test_a_time_out_of_range_is_rejected_where_it_is_used(registry, make):
    message = serialized(registry, make("Reading", entity="p7", time={"seconds": 2**62}))
    (rejection,) = route(config_for(registry), [message]).rejected
    assert rejection.reason == "bad_time"


def test_kafka_connects_decimals_are_numbers(registry):
    imports = ["confluent/meta.proto", "confluent/type/decimal.proto"]
    file = descriptor_pb2.FileDescriptorProto(syntax="proto3", dependency=imports)
    file.message_type.add(name="Row").field.add(name="amount", number=1, type_name=".confluent.type.Decimal")
    registry.hold_descriptor(2, file)
    decimal = b"\n\2" + (-7930).to_bytes(2, signed=True) + b"\x18\2"
    assert decode(registry, b"\0\0\0\0\2\0\n\6" + decimal) == {"amount": -79.3}


def test_message_indexes_choose_a_nested_type(registry, make):
    assert read_back(registry, make("Outer.Second", right="a")) == {"right": "a"}


def test_an_index_may_take_two_bytes(registry):
    file = descriptor_pb2.FileDescriptorProto(name="many.proto", syntax="proto3")
    for index in range(100):
        file.message_type.add(name=f"M{index}").field.add(name=f"f{index}", number=1, type=Field.TYPE_INT32)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    assert read_back(registry, message_factory.GetMessageClass(pool.FindMessageTypeByName("M99"))(f99=1)) == {"f99": 1}


@pytest.mark.parametrize("in_headers", [False, True], ids=["id in front", "GUID in headers"])
def test_protobuf_keys_name_entities(registry, make, in_headers):
    for mapping, name in [
        (None, wrappers_pb2.StringValue(value="p7")),
        ({"entity": "$key.id"}, make("common.Asset", id="p7")),
    ]:
        headers = [] if in_headers else None
        key = serialized(registry, name, MessageField.KEY, headers)
        value = serialized(registry, make("Reading", **AT, vibration=2.9), headers=headers)
        routed = route(config_for(registry, mapping), [value], [key], [headers or []])
        assert routed.keys == [b"p7"]
        assert posteriors(*routed.values) == posteriors({"entity": "p7", "time": T, "vibration": 2.9})


BAD_BODIES = {
    "no indexes": (b"", "name no type"),
    "an index past the end": (b"\2\x7e", "name no type"),
    "a negative index": (b"\2\1", "name no type"),
    "too few indexes": (b"\4\0", "name no type"),
    "a billion indexes": (b"\xfe\xff\xff\xff\7" + b"\0" * 900_000, "name no type"),
    "an endless varint": (b"\xff" * 900_000, "name no type"),
    "cut short": (b"\0\n\5p7", "does not fit"),
    "a length of 2 GiB": (b"\0\n\xff\xff\xff\xff\7", "does not fit"),
    "text that is not UTF-8": (b"\0\n\1\xff", "does not fit"),
}


@pytest.mark.mostly_slow
@pytest.mark.parametrize("case", BAD_BODIES)
def test_a_bad_message_is_rejected_alone(registry, make, case):
    body, words = BAD_BODIES[case]
    assert_rejected_alone(registry, serialized(registry, make("Reading"))[:5] + body, GOOD, words)


def nested(registry, make, levels):
    body = b""
    for _ in range(levels - 1):
        body = wrappers_pb2.BytesValue(value=body).SerializeToString() or b"\n\0"
    return serialized(registry, make("Tree")) + body


def test_nesting_has_a_limit(registry, make):
    assert str(decode(registry, nested(registry, make, 64))).count("child") == 63
    for levels in (65, 10_000):
        assert_rejected_alone(registry, nested(registry, make, levels), GOOD, "over 64 levels")


def test_the_values_that_a_message_stands_for_have_a_limit_which_the_next_has_afresh(registry, make, monkeypatch):
    monkeypatch.setattr(protobuf_values, "VALUES_IN_MESSAGE", 1_000)
    codec = RegistryCodec(config_for(registry))
    with pytest.raises(UndecodableError, match="over 1,000 values"):
        codec.decode(serialized(registry, make("Tree", leaves=[{}] * 100)))
    assert len(codec.decode(serialized(registry, make("Tree", leaves=[{}] * 50)))["leaves"]) == 50


def test_damaged_bytes_are_read_or_rejected_and_raise_nothing_else(registry, make):
    known = make("Known", elapsed={"seconds": 5}, at={"seconds": T}, day={"year": 1}, clock={"hours": 1})
    json_format.ParseDict({"a": [1, {"b": None}]}, known.extra)
    message = serialized(registry, known)
    codec = RegistryCodec(config_for(registry))
    generator = random.Random(1)
    read = 0
    for _ in range(3_000):
        damaged = bytearray(message)
        damaged[generator.randrange(5, len(message))] = generator.randrange(256)
        with contextlib.suppress(UndecodableError):
            read += isinstance(codec.decode(bytes(damaged)), dict)
    assert 0 < read < 3_000


@pytest.mark.parametrize("name", ["absent.proto", "google/protobuf/absent.proto", "google/protobuf/../../os.proto"])
def test_an_import_with_no_reference_is_named(registry, name):
    registry.hold_descriptor(2, descriptor_pb2.FileDescriptorProto(dependency=[name]))
    assert_rejected_alone(registry, b"\0\0\0\0\2\0", GOOD, f"imports {name!r}")


def test_an_invalid_schema_rejects_only_its_own_messages(registry):
    file = descriptor_pb2.FileDescriptorProto()
    file.message_type.add(name="Row").field.add(name="a", number=1, type_name="Absent")
    registry.hold_descriptor(2, file)
    assert_rejected_alone(registry, b"\0\0\0\0\2\0", GOOD, "not valid Protobuf")


def test_a_registry_that_gives_only_text_rejects_nothing(registry, make):
    message = serialized(registry, make("Outer.Second", right="a"))
    codec = RegistryCodec(config_for(registry))
    registry.serializes = False
    with pytest.raises(RegistryError, match="format=serialized"):
        codec.decode(message)
    registry.serializes = True
    assert codec.decode(message) == {"right": "a"}
