"""Reads and writes the messages of Kafka's protocol, from aiokafka's own schemas of them.

aiokafka makes several calls for each field, and copies a request's records once for each level that they are nested in.
Here a run of numbers is one call, and a request is a list of pieces that the socket takes as they are.
"""

import struct
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from io import BytesIO
from itertools import groupby, starmap
from typing import Any

from aiokafka import errors
from aiokafka.protocol import types
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.metadata import MetadataRequest

Pieces = list[Any]  # of bytes, or views of them
Writer = Callable[[Any, Pieces], None]
Reader = Callable[[memoryview, int], tuple[Any, int]]  # from a place in a message: the value, and the place after it

_CODES = {types.Int8: "b", types.Int16: "h", types.Int32: "i", types.Int64: "q", types.Boolean: "?"}
_LENGTH = struct.Struct(">i")
_SHORT_LENGTH = struct.Struct(">h")
_NULL = -1
_HEADER = struct.Struct(">hhi")
_TEXT = types.String("utf-8")
_NO_TAGS = b"\0"


def _runs(fields: Sequence[Any]) -> list[tuple[Any, int]]:
    """Neighbouring numbers become one `struct.Struct`. Each entry comes with how many fields it stands for."""
    runs: list[tuple[Any, int]] = []
    for are_numbers, group in groupby(fields, key=_CODES.__contains__):
        kinds = list(group)
        if are_numbers:
            runs.append((struct.Struct(">" + "".join(map(_CODES.__getitem__, kinds))), len(kinds)))
        else:
            runs += [(kind, 1) for kind in kinds]
    return runs


def _row_of_numbers(kind: Any) -> struct.Struct | None:
    """If that is what this is."""
    if isinstance(kind, types.Schema) and kind.fields and all(field in _CODES for field in kind.fields):
        row: struct.Struct = _runs(kind.fields)[0][0]
        return row
    return None


@cache
def writer(kind: Any) -> Writer:
    """A function that appends a value of this type. For `Bytes`, the value may itself be a list of pieces."""
    if isinstance(kind, types.Schema):
        return _row_writer(kind.fields)
    if type(kind) is types.Array:
        return _array_writer(kind.array_of)
    if kind is types.Bytes:
        return _write_bytes
    encode = lru_cache(64)(kind.encode) if isinstance(kind, types.String) else kind.encode
    return lambda value, pieces: pieces.append(encode(value))


def _row_writer(fields: Sequence[Any]) -> Writer:
    steps: list[tuple[int, int, Any, Any]] = []
    start = 0
    for kind, count in _runs(fields):
        numbers = isinstance(kind, struct.Struct)
        steps.append((start, start + count, kind.pack if numbers else None, None if numbers else writer(kind)))
        start += count

    def write(row: Sequence[Any], pieces: Pieces) -> None:
        for start, end, pack, write_field in steps:
            if pack:
                pieces.append(pack(*row[start:end]))
            else:
                write_field(row[start], pieces)

    return write


def _array_writer(item_kind: Any) -> Writer:
    numbers = _row_of_numbers(item_kind)
    write_item = writer(item_kind)

    def write(items: Sequence[Any] | None, pieces: Pieces) -> None:
        pieces.append(_LENGTH.pack(_NULL if items is None else len(items)))
        if not items:
            return
        if numbers:
            pieces += starmap(numbers.pack, items)
        elif item_kind in _CODES:
            pieces.append(struct.pack(f">{len(items)}{_CODES[item_kind]}", *items))
        else:
            for item in items:
                write_item(item, pieces)

    return write


def _write_bytes(value: bytes | Pieces | None, pieces: Pieces) -> None:
    if isinstance(value, list):
        pieces.append(_LENGTH.pack(sum(map(len, value))))
        pieces += value
    else:
        pieces.append(types.Bytes.encode(value))


@cache
def reader(kind: Any, as_views: bool = False) -> Reader:
    """A function that reads a value of this type. `as_views` gives `Bytes` without copying them."""
    if isinstance(kind, types.Schema):
        return _row_reader(kind.fields, as_views)
    if type(kind) is types.Array:
        return _array_reader(kind.array_of, as_views)
    if kind is types.Bytes:
        return _sized_reader(_LENGTH, memoryview if as_views else bytes)
    if type(kind) is types.String:
        return _sized_reader(_SHORT_LENGTH, partial(str, encoding=kind.encoding))
    return partial(_read_as_aiokafka_does, kind)


def _row_reader(fields: Sequence[Any], as_views: bool) -> Reader:
    steps: list[tuple[Any, Any]] = [
        (kind, None) if isinstance(kind, struct.Struct) else (None, reader(kind, as_views)) for kind, _ in _runs(fields)
    ]

    def read(data: memoryview, at: int) -> tuple[tuple[Any, ...], int]:
        row: tuple[Any, ...] = ()
        for numbers, read_field in steps:
            if numbers:
                row += numbers.unpack_from(data, at)
                at += numbers.size
            else:
                value, at = read_field(data, at)
                row += (value,)
        return row, at

    return read


def _array_reader(item_kind: Any, as_views: bool) -> Reader:
    numbers = _row_of_numbers(item_kind)
    code = _CODES.get(item_kind)
    read_item = reader(item_kind, as_views)

    def read(data: memoryview, at: int) -> tuple[list[Any] | None, int]:
        (count,) = _LENGTH.unpack_from(data, at)
        at += _LENGTH.size
        if count <= 0:
            return None if count == _NULL else [], at
        if numbers:
            end = _end_within(data, at + count * numbers.size)
            return list(numbers.iter_unpack(data[at:end])), end
        if code:
            end = _end_within(data, at + count * struct.calcsize(f">{code}"))
            return list(struct.unpack_from(f">{count}{code}", data, at)), end
        items = []
        for _ in range(count):
            item, at = read_item(data, at)
            items.append(item)
        return items, at

    return read


def _sized_reader(size: struct.Struct, convert: Callable[[memoryview], Any]) -> Reader:
    def read(data: memoryview, at: int) -> tuple[Any, int]:
        (length,) = size.unpack_from(data, at)
        at += size.size
        if length < 0:
            return None, at
        end = _end_within(data, at + length)
        return convert(data[at:end]), end

    return read


def _read_as_aiokafka_does(kind: Any, data: memoryview, at: int) -> tuple[Any, int]:
    rest = BytesIO(data[at:])
    value = kind.decode(rest)
    return value, at + rest.tell()


def _end_within(data: memoryview, end: int) -> int:
    if end > len(data):
        raise ValueError("a message from Kafka ends too soon")
    return end


def write_request(message: Any, correlation_id: int, client_id: str) -> Pieces:
    """With its header."""
    pieces = [_HEADER.pack(message.API_KEY, message.API_VERSION, correlation_id)]
    writer(_TEXT)(client_id, pieces)
    if message.FLEXIBLE_VERSION:
        pieces.append(_NO_TAGS)
    schema = message.SCHEMA
    writer(schema)(list(map(vars(message).__getitem__, schema.names)), pieces)
    return pieces


def read_response(request: Any, correlation_id: int, data: memoryview) -> Any:
    """With its header. A fetch's records are views of `data`."""
    (answered,) = _LENGTH.unpack_from(data)
    if answered != correlation_id:
        raise errors.CorrelationIdError(f"request {correlation_id} has been given the answer to {answered}")
    at = _LENGTH.size
    if request.FLEXIBLE_VERSION:
        _, at = reader(types.TaggedFields)(data, at)
    kind = request.RESPONSE_TYPE
    if request.API_KEY == MetadataRequest.API_KEY:
        return _read_metadata(kind, bytes(data[at:]))
    fields, _ = reader(kind.SCHEMA, request.API_KEY == FetchRequest.API_KEY)(data, at)
    return kind(*fields)


@lru_cache(8)
def _read_metadata(kind: Any, data: bytes) -> Any:
    """It is asked for several times a second, lists every partition, and is nearly always the same as before."""
    fields, _ = reader(kind.SCHEMA)(memoryview(data), 0)
    return kind(*fields)
