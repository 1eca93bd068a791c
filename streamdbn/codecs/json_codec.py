"""JSON, with NaN and Infinity as Python writes them."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from typing import Any

import msgspec
import numpy as np
import pydantic_core

from streamdbn.codecs.codec import UndecodableError
from streamdbn.errors import shown

USUAL_DEPTH = 6
LINE_PROTOCOL = re.compile(r"[\w.-]++(?:,[^ ,=]++=(?:\\.|[^ ,])++)*+ [^ ,=]++=\S")
LINE_PROTOCOL_REMEDY = (
    'It looks like InfluxDB line protocol, which is not read. Export CSV, or set Telegraf\'s data_format = "json".'
)
_BARE_WORD = re.compile(r'"\s*:\s*(-?(?i:nan|inf)|None|True|False|NULL|undefined)\s*[,}]')


def _json_within(depth: int) -> Any:
    scalar = str | int | float | bool | None
    if not depth:
        return scalar
    inner = _json_within(depth - 1)
    return scalar | list[inner] | dict[str, inner]  # type: ignore[valid-type]


_decode_usual = msgspec.json.Decoder(_json_within(USUAL_DEPTH)).decode


class JsonCodec:
    def start_batch(self) -> None:
        pass

    def prepare(self, values: Sequence[bytes], keys: Sequence[bytes | None]) -> None:
        pass

    def has_schemas_for(self, encoded: Iterable[bytes]) -> bool:
        return True

    def recognises(self, data: bytes) -> bool:
        """JSON has no mark of its own, so its keys stay text."""
        return False

    def decode(self, data: bytes) -> Any:
        try:
            return _decode_usual(data)
        except (msgspec.DecodeError, UnicodeDecodeError):
            return parse(data)

    decode_key = decode


def parse(data: bytes) -> Any:
    """This slower parser takes NaN and Infinity, and has the stated limit of nesting."""
    try:
        return pydantic_core.from_json(data, cache_strings=False)
    except ValueError as error:
        cause = str(error) if data else "it is empty"
        raise UndecodableError(f"The message is not JSON: {cause}. {remedy(data.decode(errors='replace'))}") from None


def remedy(text: str) -> str:
    """For text that is not JSON."""
    if LINE_PROTOCOL.match(text):
        return LINE_PROTOCOL_REMEDY
    if (word := _BARE_WORD.search(text)) and word[1] != "NaN":
        return f"It has the bare word {word[1]}. Write null or NaN for no reading, and true or false for a boolean."
    return "Send JSON, in UTF-8."


def _plain(value: object) -> object:
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, np.generic) and not isinstance(value, np.datetime64):
        return value.item()
    return dict(value) if isinstance(value, Mapping) else str(value)


_dumps = json.JSONEncoder(default=_plain, separators=(",", ":")).encode


def as_json(message: object) -> bytes:
    """Text and bytes stay as they are. Infinity is kept apart from null, so that it is not taken as missing."""
    if isinstance(message, bytes | bytearray | memoryview):
        return bytes(message)
    try:
        return message.encode(errors="surrogatepass") if isinstance(message, str) else _dumps(message).encode()
    except (TypeError, ValueError, RecursionError):
        return shown(message).encode()
