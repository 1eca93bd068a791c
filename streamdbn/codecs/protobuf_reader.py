"""Protobuf in the registry's framing: the indexes of a message type within its schema's file, then the message."""

import base64
import importlib
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from google.protobuf.descriptor import Descriptor, FileDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass

from streamdbn.codecs.protobuf_values import Converter
from streamdbn.codecs.registry import NESTING, FetchedSchema, UnusableSchemaError
from streamdbn.errors import shown

_FIRST_TYPE = b"\0"  # stands for the indexes [0]
_VARINT = re.compile(rb"[\x80-\xff]{0,4}[\0-\x7f]")
_NO_SUCH_TYPE = "its message indexes name no type in its schema"

# Registries know these files, so a schema imports them with no reference.
_GOOGLE_FILE = re.compile(r"google/(protobuf|type)/[a-z_]+\.proto")
_CONFLUENT_MODULES = {
    "confluent/meta.proto": "confluent_kafka.schema_registry.confluent.meta_pb2",
    "confluent/type/decimal.proto": "confluent_kafka.schema_registry.confluent.types.decimal_pb2",
    "confluent/types/decimal.proto": "confluent_kafka.schema_registry.confluent.types.decimal_pb2",
}


class ProtobufReader:
    """Owns one schema's types, in a pool of their own, since another version has types of the same names."""

    def __init__(self, schema: FetchedSchema) -> None:
        self._pool = DescriptorPool()
        self._file_names: set[str] = set()
        try:
            for name, text in schema.references.items():
                self._add(name, FileDescriptorProto.FromString(base64.b64decode(text)))
            self._file = FileDescriptorProto.FromString(base64.b64decode(schema.text))
            self._add("<schema>", self._file)
        except UnusableSchemaError:
            raise
        except (DecodeError, TypeError, ValueError) as error:
            raise UnusableSchemaError(f"its schema is not valid Protobuf: {str(error)[:200]}") from None
        self._classes: dict[tuple[int, ...], type[Message]] = {}  # by indexes
        self._converter = Converter()

    def _add(self, name: str, file: FileDescriptorProto) -> None:
        if name in self._file_names:
            return
        self._file_names.add(name)
        for imported in file.dependency:
            if imported not in self._file_names:
                self._add(imported, FileDescriptorProto.FromString(_well_known_file(imported).serialized_pb))
        file.name = name
        self._pool.AddSerializedFile(file.SerializeToString())

    def read(self, body: bytes) -> Any:
        indexes, start = _message_indexes(body)
        if indexes not in self._classes:
            self._classes[indexes] = GetMessageClass(self._type_at(indexes))
        try:
            message = self._classes[indexes].FromString(body[start:])
        except DecodeError:
            raise ValueError(f"it does not fit its schema, or is over {NESTING} levels deep") from None
        return self._converter.convert(message)

    def _type_at(self, indexes: tuple[int, ...]) -> Descriptor:
        names = [self._file.package] if self._file.package else []
        types = self._file.message_type
        for index in indexes:
            if index >= len(types):
                raise ValueError(_NO_SUCH_TYPE)
            names.append(types[index].name)
            types = types[index].nested_type
        found: Descriptor = self._pool.FindMessageTypeByName(".".join(names))
        return found


def _well_known_file(name: str) -> FileDescriptor:
    unknown = UnusableSchemaError(f"its schema imports {shown(name)}, but has no reference to it")
    if name in _CONFLUENT_MODULES:
        module_name = _CONFLUENT_MODULES[name]
    elif _GOOGLE_FILE.fullmatch(name):
        module_name = name.removesuffix(".proto").replace("/", ".") + "_pb2"
    else:
        raise unknown
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError:
        raise unknown from None
    # Confluent's module for decimals may only import the file that has the type.
    file: FileDescriptor = module.Decimal.DESCRIPTOR.file if hasattr(module, "Decimal") else module.DESCRIPTOR
    return file


def _message_indexes(body: bytes) -> tuple[tuple[int, ...], int]:
    """The indexes, and where they end. They come after their count, and all are zigzag varints."""
    if body.startswith(_FIRST_TYPE):
        return (0,), len(_FIRST_TYPE)
    numbers = _natural_numbers(body)
    count, _ = next(numbers)
    if not 0 < count <= NESTING:
        raise ValueError(_NO_SUCH_TYPE)
    indexes, ends = zip(*islice(numbers, count), strict=True)
    return indexes, ends[-1]


def _natural_numbers(body: bytes) -> Iterator[tuple[int, int]]:
    """Each with where it ends."""
    end = 0
    while varint := _VARINT.match(body, end):
        zigzag = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(varint[0]))
        if zigzag & 1:
            break
        end = varint.end()
        yield zigzag >> 1, end
    raise ValueError(_NO_SUCH_TYPE)
