"""Rejected records."""

import base64
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

# A record is rejected for the first of these that applies.
REASONS = (
    "misplaced",
    "too_large",
    "malformed",
    "no_entity",
    "bad_time",
    "bad_value",
    "no_evidence",
    "late",
    "impossible",
)


class Rejection(NamedTuple):
    reason: str
    message: str
    position: int  # the line or offset of the record
    key: bytes | None
    original: bytes
    withdrawn: bool = False  # whether it was accepted at first, and its slice taken out later

    def fields(self, source: Mapping[str, object], most_bytes: int | None = None) -> dict[str, Any]:
        """The rejected record, with `original` cut to `most_bytes`."""
        fields: dict[str, Any] = {"reason": self.reason, "message": self.message, "source": source}
        try:
            text = self.original.decode()
            fields["original"] = text if most_bytes is None else self.original[:most_bytes].decode(errors="ignore")
        except UnicodeDecodeError:
            fields["original_base64"] = base64.b64encode(self.original[:most_bytes]).decode()
        if most_bytes is not None and most_bytes < len(self.original):
            fields["cut"] = True
        return fields

    def encode(self, source: Mapping[str, object], most_bytes: int) -> bytes:
        """JSON of at most `most_bytes`. Escapes can make the original several times longer than it was."""
        kept = min(len(self.original), most_bytes)
        while len(data := msgspec.json.encode(self.fields(source, kept))) > most_bytes and kept:
            kept = min(kept - 1, kept * most_bytes // len(data) * 15 // 16)
        return data


class Grounds(NamedTuple):
    """Why a record is rejected. With its message's place and bytes, this becomes a Rejection."""

    reason: str
    message: str


class Rejections(dict[int, Grounds]):
    """By the index of each bad record in a batch: the first grounds that apply."""

    def add(self, record: int, reason: str, message: str) -> None:
        if record not in self or REASONS.index(reason) < REASONS.index(self[record].reason):
            self[record] = Grounds(reason, message)
