"""A message's bytes, key and headers to plain values."""

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import pydantic_core

from streamdbn import limits
from streamdbn.config import Config
from streamdbn.errors import shown
from streamdbn.records.messages import Headers, Messages
from streamdbn.records.parsing import TOO_LARGE
from streamdbn.records.paths import Envelope
from streamdbn.records.values import BadValueError

if TYPE_CHECKING:
    from streamdbn.records.avro import AvroDecoder

_SAVED = {"key", "headers", "value"}


class UnusableError(Exception):
    """The whole message is rejected. The arguments are the reason and the message."""


class Opener:
    def __init__(self, config: Config) -> None:
        self._avro: AvroDecoder | None = None
        if config.reads_avro:
            from streamdbn.records import avro

            self._avro = avro.AvroDecoder(config)

    def start_batch(self) -> None:
        if self._avro:
            self._avro.start_batch()

    def open(self, messages: Messages, index: int) -> Envelope:
        data, keys, headers = messages.values[index], messages.keys, messages.headers
        if len(data) > limits.RECORD_BYTES:
            raise UnusableError("too_large", TOO_LARGE)
        # Away from Kafka, JSON will do in place of Avro, and a message can bring its key and headers along.
        value = _from_avro(self._avro, data) if self._avro and (keys or data[:1] == b"\0") else _from_json(data)
        if keys is None and type(value) is dict and value.keys() >= _SAVED:
            return Envelope(value["value"], lambda: value["key"], lambda: value["headers"])
        return Envelope(
            value,
            _once(lambda: self._key(keys[index]) if keys else None),
            _once(lambda: _readable(headers(index)) if headers else None),
        )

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


def _once(compute: Callable[[], Any]) -> Callable[[], Any]:
    """Lighter to set up than functools.cache, which matters once for each message."""
    kept: list[Any] = []

    def get() -> Any:
        if not kept:
            kept.append(compute())
        return kept[0]

    return get


def _from_json(data: bytes) -> Any:
    try:
        return pydantic_core.from_json(data)
    except ValueError as error:
        problem = str(error) if data else "it is empty"
        raise UnusableError("malformed", f"The message is not JSON: {problem}. Send JSON, in UTF-8.") from None


def _from_avro(avro: "AvroDecoder", data: bytes) -> Any:
    try:
        return avro.decode(data)
    except ValueError as error:
        raise UnusableError(
            "malformed", f"The message is not usable Avro: {error}. Check the producer and `avro.registry`."
        ) from None


def _readable(headers: Headers) -> dict[str, str]:
    """A binary header, such as a trace's, is left out."""
    texts: dict[str, str] = {}
    for name, value in headers:
        with contextlib.suppress(UnicodeDecodeError):
            texts |= {} if value is None else {name: value.decode()}
    return texts
