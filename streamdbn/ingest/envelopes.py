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
# A producer may put a frame in one of these headers, and not before the bytes that it describes.
_KEY_FRAME = "__key_schema_id"
_VALUE_FRAME = "__value_schema_id"


def _codec_for(config: Config) -> Codec:
    if config.reads_avro:
        # It needs an extra.
        from streamdbn.codecs.registry_codec import RegistryCodec

        return RegistryCodec(config)
    return JsonCodec()


class Opener:
    """Owns the config's codec. Away from Kafka, JSON will do in that codec's place."""

    def __init__(self, config: Config) -> None:
        self._codec = _codec_for(config)
        self._json = JsonCodec()
        self._has_frames = config.reads_avro
        self._keys_name_entities = config.input is None or config.input.entity is None
        self._framed_keys: dict[bytes, bytes] = {}  # this batch's keys whose frame was in a header, with it in front

    def start_batch(self) -> None:
        self._framed_keys.clear()
        self._codec.start_batch()

    def has_schemas_for(self, messages: Messages) -> bool:
        """Whether they can be opened without asking the registry."""
        framed = self._with_frames_in_front(messages)
        return self._codec.has_schemas_for([*framed.values, *filter(None, framed.keys or ())])

    def open(self, messages: Messages, rejections: Rejections) -> Envelopes:
        """A message that cannot be opened is None, and is added to `rejections`."""
        if self._has_frames:
            messages = self._with_frames_in_front(messages)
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

    def _with_frames_in_front(self, messages: Messages) -> Messages:
        if messages.headers is None or messages.keys is None:
            return messages
        all_headers = list(map(messages.headers, range(len(messages.values))))
        if not any(all_headers):
            return messages
        values = list(messages.values)
        keys = list(messages.keys)
        for index, headers in enumerate(map(dict, all_headers)):
            if frame := headers.get(_VALUE_FRAME):
                values[index] = frame + values[index]
            if (frame := headers.get(_KEY_FRAME)) and (key := keys[index]):
                keys[index] = self._framed_keys[key] = frame + key
        return messages._replace(values=values, keys=keys)

    def _values(self, messages: Messages, rejections: Rejections) -> list[Any]:
        data = messages.values
        if max(map(len, data)) > limits.RECORD_BYTES:
            for index, own in enumerate(data):
                if len(own) > limits.RECORD_BYTES:
                    rejections.add(index, "too_large", TOO_LARGE)
            data = [b"" if index in rejections else own for index, own in enumerate(data)]
        if messages.keys:
            self._codec.prepare(data, messages.keys if self._keys_name_entities else ())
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
        if key and self._framed_keys:
            key = self._framed_keys.get(key, key)
        if not key or not self._codec.recognises(key):
            return key
        with contextlib.suppress(UndecodableError):
            if type(name := self._codec.decode_key(key)) in (str, int):
                return str(name).encode()
        return None

    def _key(self, key: bytes | None) -> Any:
        if not key:
            return None
        try:
            return self._codec.decode_key(key) if self._codec.recognises(key) else key.decode()
        except (UndecodableError, UnicodeDecodeError):
            raise BadValueError(f"The message's key {shown(key)} cannot be read. Send it as text, in UTF-8.") from None


def _readable(headers: Headers) -> dict[str, str]:
    """A binary header, such as a trace's, is left out."""
    texts: dict[str, str] = {}
    for name, value in headers:
        with contextlib.suppress(UnicodeDecodeError):
            texts |= {} if value is None else {name: value.decode()}
    return texts
