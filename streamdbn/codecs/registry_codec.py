"""Confluent's framing, round Avro, Protobuf or JSON. A frame is 0 and a 4-byte id, or 1 and a 16-byte GUID."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple
from uuid import UUID

from streamdbn.codecs import questions
from streamdbn.codecs.codec import UndecodableError
from streamdbn.codecs.registry import Registry, Role, SchemaFormat, SchemaId, UnusableSchemaError
from streamdbn.config import Config

# The registry comes first, since it explains a missing extra.
# isort: split
from streamdbn.codecs.avro_reader import avro_reader
from streamdbn.codecs.json_codec import JsonCodec
from streamdbn.codecs.protobuf_reader import ProtobufReader

_ID_FRAME_BYTES = 5
_GUID_FRAME_BYTES = 17
_FRAME_BYTES = {b"\0": _ID_FRAME_BYTES, b"\1": _GUID_FRAME_BYTES}  # by the first byte
_SCHEMAS_KEPT = 1024

Reader = Callable[[bytes], Any]  # takes what follows the frame, and raises ValueError with the cause


class _Unusable(NamedTuple):
    cause: str


class RegistryCodec:
    """Owns a reader for each schema that messages have named so far."""

    def __init__(self, config: Config) -> None:
        assert config.avro
        self._remedy = f"Check the producer and `{config.avro.url_key}`."
        self._registry = Registry(config)
        self._readers: dict[bytes, Reader] = {}  # by frame
        self._unusable: dict[bytes, _Unusable] = {}
        self._coming: Sequence[bytes] = ()  # values whose frames are looked at only once one turns out to be new

    def start_batch(self) -> None:
        """An unknown id is asked about once in each batch, since it may have been registered meanwhile."""
        self._unusable.clear()
        self._coming = ()
        if len(self._readers) > _SCHEMAS_KEPT:
            self._readers.clear()

    def prepare(self, values: Sequence[bytes], keys: Sequence[bytes | None]) -> None:
        self._coming = values
        present = list(filter(None, keys))
        # A frame sorts before any text.
        if present and min(present)[:1] in _FRAME_BYTES:
            self._fetch(self._new_frames(present, Role.KEY))

    def has_schemas_for(self, encoded: Iterable[bytes]) -> bool:
        will_be_kept = len(self._readers) <= _SCHEMAS_KEPT
        return will_be_kept and self._readers.keys() >= set(filter(None, map(_frame_of, encoded)))

    def recognises(self, data: bytes) -> bool:
        return data[:1] in _FRAME_BYTES and (data[0] == 0 or len(data) >= _GUID_FRAME_BYTES)

    def decode(self, data: bytes, role: Role = Role.VALUE) -> Any:
        try:
            if read := self._readers.get(data[:_ID_FRAME_BYTES]):
                return read(data[_ID_FRAME_BYTES:])
            return self._decode_any_frame(data, role)
        except ValueError as error:
            named = f" (id {_schema_id(frame)})" if (frame := _frame_of(data)) else ""
            raise UndecodableError(f"The message cannot be decoded: {error}{named}. {self._remedy}") from None

    def decode_key(self, data: bytes) -> Any:
        return self.decode(data, Role.KEY)

    def _decode_any_frame(self, data: bytes, role: Role) -> Any:
        frame = _frame_of(data)
        if frame is None:
            raise ValueError("it does not begin with a zero byte and a schema's id" if data else "it is empty")
        if self._is_new(frame):
            self._fetch(self._new_frames(self._coming, Role.VALUE) | {frame: role})
            self._coming = ()
        if frame in self._unusable:
            raise ValueError(self._unusable[frame].cause)
        return self._readers[frame](data[len(frame) :])

    def _is_new(self, frame: bytes) -> bool:
        return frame not in self._readers and frame not in self._unusable

    def _new_frames(self, messages: Sequence[bytes], role: Role) -> dict[bytes, Role]:
        return {frame: role for frame in map(_frame_of, dict.fromkeys(messages)) if frame and self._is_new(frame)}

    def _fetch(self, frames: dict[bytes, Role]) -> None:
        answers = questions.ask({frame: partial(self._make_reader, frame, role) for frame, role in frames.items()})
        for frame, answer in answers.items():
            if isinstance(answer, _Unusable):
                self._unusable[frame] = answer
            else:
                self._readers[frame] = answer

    def _make_reader(self, frame: bytes, role: Role) -> Reader | _Unusable:
        try:
            schema = self._registry.schema(_schema_id(frame), role)
            match schema.format:
                case SchemaFormat.AVRO:
                    return avro_reader(schema)
                case SchemaFormat.PROTOBUF:
                    return ProtobufReader(schema).read
                case SchemaFormat.JSON:
                    return _read_json
        except UnusableSchemaError as error:
            return _Unusable(str(error))


def _frame_of(data: bytes) -> bytes | None:
    length = _FRAME_BYTES.get(data[:1])
    return data[:length] if length and len(data) >= length else None


def _schema_id(frame: bytes) -> SchemaId:
    return UUID(bytes=frame[1:]) if len(frame) == _GUID_FRAME_BYTES else int.from_bytes(frame[1:])


def _read_json(body: bytes) -> Any:
    """JSON needs no schema to be read. The model checks the fields that are used, and the rest do not matter."""
    try:
        return JsonCodec().decode(body)
    except UndecodableError:
        raise ValueError("its schema is a JSON Schema, but it is not JSON within the limit of nesting") from None
