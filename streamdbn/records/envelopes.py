"""A message's bytes, key and headers to plain values."""

import contextlib
from typing import Any

import pydantic_core

from streamdbn import limits
from streamdbn.config import Config
from streamdbn.errors import shown
from streamdbn.records.messages import Headers, Messages
from streamdbn.records.parsing import TOO_LARGE
from streamdbn.records.paths import Envelope
from streamdbn.records.values import BadValueError

_SAVED = {"key", "headers", "value"}


class UnusableError(Exception):
    """The whole message is rejected. The arguments are the reason and the message."""


class Opener:
    def __init__(self, config: Config) -> None:
        pass

    def open(self, messages: Messages, index: int) -> Envelope:
        value, keys, headers = self._parse(messages.values[index]), messages.keys, messages.headers
        # Away from Kafka, a message can bring its key and headers along.
        if keys is None and type(value) is dict and value.keys() >= _SAVED:
            return Envelope(value["value"], lambda: value["key"], lambda: value["headers"])
        return Envelope(
            value,
            lambda: _text(keys[index]) if keys else None,
            lambda: _readable(headers(index)) if headers else None,
        )

    def _parse(self, data: bytes) -> Any:
        if len(data) > limits.RECORD_BYTES:
            raise UnusableError("too_large", TOO_LARGE)
        try:
            return pydantic_core.from_json(data)
        except ValueError as error:
            problem = str(error) if data else "it is empty"
            raise UnusableError("malformed", f"The message is not JSON: {problem}. Send JSON, in UTF-8.") from None


def _text(key: bytes | None) -> str | None:
    try:
        return key.decode() if key else None
    except UnicodeDecodeError:
        raise BadValueError(f"The message's key {shown(key)} is not text. Send it in UTF-8.") from None


def _readable(headers: Headers) -> dict[str, str]:
    """A binary header, such as a trace's, is left out."""
    texts: dict[str, str] = {}
    for name, value in headers:
        with contextlib.suppress(UnicodeDecodeError):
            texts |= {} if value is None else {name: value.decode()}
    return texts
