"""A message's bytes, key and headers to plain values."""

import contextlib
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import msgspec
import pydantic_core

from streamdbn import limits
from streamdbn.config import Config
from streamdbn.errors import shown
from streamdbn.ingest.messages import Headers, Messages
from streamdbn.ingest.parsing import TOO_LARGE
from streamdbn.ingest.paths import Envelopes, Problems, read_each
from streamdbn.ingest.rejections import Faults
from streamdbn.ingest.values import BadValueError

if TYPE_CHECKING:
    from streamdbn.codecs.avro_codec import AvroDecoder

_SAVED = {"key", "headers", "value"}


def _json_within(depth: int) -> Any:
    scalar = str | int | float | bool | None
    if not depth:
        return scalar
    inner = _json_within(depth - 1)
    return scalar | list[inner] | dict[str, inner]  # type: ignore[valid-type]


_decode_usual = msgspec.json.Decoder(_json_within(6)).decode


class Opener:
    def __init__(self, config: Config) -> None:
        self._avro: AvroDecoder | None = None
        if config.reads_avro:
            from streamdbn.codecs import avro_codec

            self._avro = avro_codec.AvroDecoder(config)

    def start_batch(self) -> None:
        if self._avro:
            self._avro.start_batch()

    def open(self, messages: Messages, faults: Faults) -> Envelopes:
        """A message that cannot be opened is None, and is added to `faults`."""
        data, keys, headers, problems = messages.values, messages.keys, messages.headers, Problems()
        if max(map(len, data)) > limits.RECORD_BYTES:
            faults.update({k: ("too_large", TOO_LARGE) for k, own in enumerate(data) if len(own) > limits.RECORD_BYTES})
            data = [b"" if index in faults else own for index, own in enumerate(data)]
        values = read_each(partial(_from_avro, self._avro, bool(keys)) if self._avro else _from_json, data, problems)
        for index, problem in problems.items():
            faults.add(index, "malformed", problem)
        if keys is not None:
            return Envelopes(
                values, cache(lambda k: self._key(keys[k])), cache(lambda k: _readable(headers(k)) if headers else None)
            )
        # Away from Kafka, a message can bring its key and headers along.
        saved = {
            k: own for k, own in enumerate(values) if type(own) is dict and "headers" in own and own.keys() >= _SAVED
        }
        for index, own in saved.items():
            values[index] = own["value"]
        return Envelopes(values, lambda k: saved.get(k, {}).get("key"), lambda k: saved.get(k, {}).get("headers"))

    def plain_key(self, key: bytes | None) -> bytes | None:
        """An Avro key as text, or None if it is more than a name."""
        if not self._avro or not key or key[0]:
            return key
        with contextlib.suppress(ValueError):
            if type(name := self._avro.decode(key)) in (str, int):
                return str(name).encode()
        return None

    def _key(self, key: bytes | None) -> Any:
        try:
            return None if not key else self._avro.decode(key) if self._avro and not key[0] else key.decode()
        except ValueError:
            raise BadValueError(f"The message's key {shown(key)} cannot be read. Send it as text, in UTF-8.") from None


def _from_json(data: bytes) -> Any:
    try:
        return _decode_usual(data)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return _from_unusual_json(data)


def _from_unusual_json(data: bytes) -> Any:
    """This slower parser takes NaN and Infinity, and has the stated limit of nesting."""
    try:
        return pydantic_core.from_json(data)
    except ValueError as error:
        problem = str(error) if data else "it is empty"
        raise BadValueError(f"The message is not JSON: {problem}. Send JSON, in UTF-8.") from None


def _from_avro(avro: "AvroDecoder", on_kafka: bool, data: bytes) -> Any:
    """Away from Kafka, JSON will do in its place."""
    if not on_kafka and data[:1] != b"\0":
        return _from_json(data)
    try:
        return avro.decode(data)
    except ValueError as error:
        raise BadValueError(
            f"The message is not usable Avro: {error}. Check the producer and `avro.registry`."
        ) from None


def _readable(headers: Headers) -> dict[str, str]:
    """A binary header, such as a trace's, is left out."""
    texts: dict[str, str] = {}
    for name, value in headers:
        with contextlib.suppress(UnicodeDecodeError):
            texts |= {} if value is None else {name: value.decode()}
    return texts
