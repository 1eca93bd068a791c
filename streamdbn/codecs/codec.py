"""What every encoding of input messages does."""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol


class UndecodableError(ValueError):
    """The message is not in the codec's encoding. The text is that of its rejection."""


class Codec(Protocol):
    """Turns a message's bytes into the values that JSON has, so that one mapping serves every encoding.

    A bad message raises UndecodableError, and is rejected alone. Any other error, such as a RegistryError, stops its
    batch before a record of it is applied.
    """

    def start_batch(self) -> None:
        """Forgets what held for the last batch alone."""

    def prepare(self, values: Sequence[bytes], keys: Sequence[bytes | None]) -> None:
        """Says what is about to be decoded, so that all it needs can be fetched at once. It may be left out."""

    def has_schemas_for(self, encoded: Iterable[bytes]) -> bool:
        """Whether these values or keys can be decoded with nothing fetched."""

    def recognises(self, data: bytes) -> bool:
        """Whether this begins as the codec's messages do. If not, a key is text, and a line of a file is JSON."""

    def decode(self, data: bytes) -> Any: ...

    def decode_key(self, data: bytes) -> Any: ...
