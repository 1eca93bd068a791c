"""A message's bytes, key and headers to plain values."""

import contextlib
from functools import cache
from typing import Any

from streamdbn import limits
from streamdbn.codecs.codec import Codec, UndecodableError
from streamdbn.codecs.json_codec import JsonCodec
from streamdbn.config import Config
from streamdbn.errors import shown
from streamdbn.ingest.messages import Headers, Messages
from streamdbn.ingest.parsing import TOO_LARGE
from streamdbn.ingest.paths import Envelopes, Unreadable, read_each
from streamdbn.ingest.rejections import Rejections
from streamdbn.ingest.values import BadValueError

_SAVED = {"key", "headers", "value"}


def _codec_for(config: Config) -> Codec:
    if config.reads_avro:
        # It needs an extra.
        from streamdbn.codecs.avro_codec import AvroCodec

        return AvroCodec(config)
    return JsonCodec()


class Opener:
    """Owns the config's codec. Away from Kafka, JSON will do in that codec's place."""

    def __init__(self, config: Config) -> None:
        self._codec = _codec_for(config)
        self._json = JsonCodec()

    def start_batch(self) -> None:
        self._codec.start_batch()

    def open(self, messages: Messages, rejections: Rejections) -> Envelopes:
        """A message that cannot be opened is None, and is added to `rejections`."""
        values = self._values(messages, rejections)
        keys = messages.keys
        headers = messages.headers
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

    def _values(self, messages: Messages, rejections: Rejections) -> list[Any]:
        data = messages.values
        if max(map(len, data)) > limits.RECORD_BYTES:
            for index, own in enumerate(data):
                if len(own) > limits.RECORD_BYTES:
                    rejections.add(index, "too_large", TOO_LARGE)
            data = [b"" if index in rejections else own for index, own in enumerate(data)]
        unreadable = Unreadable()
        values = read_each(self._codec.decode if messages.keys else self._decode_any, data, unreadable)
        for index, message in unreadable.items():
            rejections.add(index, "malformed", message)
        return values

    def _decode_any(self, message: dict[str, Any] | bytes) -> Any:
        if isinstance(message, dict):
            return message
        return self._codec.decode(message) if self._codec.recognises(message) else self._json.decode(message)

    def plain_key(self, key: bytes | None) -> bytes | None:
        """An encoded key as text, or None if it is more than a name."""
        if not key or not self._codec.recognises(key):
            return key
        with contextlib.suppress(UndecodableError):
            if type(name := self._codec.decode(key)) in (str, int):
                return str(name).encode()
        return None

    def _key(self, key: bytes | None) -> Any:
        if not key:
            return None
        try:
            return self._codec.decode(key) if self._codec.recognises(key) else key.decode()
        except (UndecodableError, UnicodeDecodeError):
            raise BadValueError(f"The message's key {shown(key)} cannot be read. Send it as text, in UTF-8.") from None


def _readable(headers: Headers) -> dict[str, str]:
    """A binary header, such as a trace's, is left out."""
    texts: dict[str, str] = {}
    for name, value in headers:
        with contextlib.suppress(UnicodeDecodeError):
            texts |= {} if value is None else {name: value.decode()}
    return texts
