"""The start of a row, which can be read with no descriptor."""

import struct
from typing import NamedTuple

from streamdbn.arrays import Bytes
from streamdbn.native.jit import inline
from streamdbn.native.varints import get_bits

FORMAT = 3
NO_EDITION = -1
HALF_WORD = 2**32

_HEADER = struct.Struct("<BIIII")
HEADER_BYTES = _HEADER.size


class Header(NamedTuple):
    format: int
    edition: int
    body: int  # where it begins
    first_page: int
    last_page: int

    @classmethod
    def of(cls, row: bytes) -> "Header":
        """A row of an earlier format has no body and no pages."""
        if len(row) < HEADER_BYTES or row[0] != FORMAT:
            return cls(0, 0, len(row), 0, 0)
        return cls(*_HEADER.unpack_from(row))

    @property
    def pages(self) -> range:
        return range(max(self.first_page, 1), self.last_page + 1)


def as_first_edition(row: bytes) -> bytes:
    """Editions matter only to a changelog, and depend on when an entity was packed."""
    header = Header.of(row)
    return _HEADER.pack(*header._replace(edition=0)) + row[HEADER_BYTES:] if header.format else row


@inline
def edition_and_body(row: Bytes) -> tuple[int, int]:
    """An empty or damaged row has NO_EDITION, as has one of an earlier format."""
    word, _ = get_bits(row, 1)
    body = word // HALF_WORD
    if not HEADER_BYTES <= body <= len(row) or row[0] != FORMAT:
        return NO_EDITION, 0
    return word % HALF_WORD, body
