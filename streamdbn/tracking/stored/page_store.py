"""Keeps the journals' pages out of memory, in an SQLite database that lasts only as long as this process.

The system makes the file, in the folder for temporary files, and nothing else can open it. For a worker it is a cache
of the journal topic, from which it is filled whenever a partition is claimed.
"""

import logging
import sqlite3
import zlib
from collections.abc import Iterable, Mapping
from functools import cached_property

from streamdbn import limits
from streamdbn.errors import StateError, shown
from streamdbn.tracking.stored.deltas import RESERVED, Changes

log = logging.getLogger("streamdbn")

_BUFFER_BYTES = 2 * limits.MIB
_ENTRY_BYTES = 150  # that a dict needs, besides the value
_SCHEMA = """
    PRAGMA page_size = 16384;
    PRAGMA journal_mode = MEMORY;
    PRAGMA synchronous = OFF;
    PRAGMA secure_delete = FAST;
    CREATE TABLE IF NOT EXISTS pages (key BLOB UNIQUE, checksum INTEGER, value BLOB);
"""


class JournalNotReadyError(Exception):
    """Records need pages that are still being restored. None has been applied, so they can be given again."""


def page_key(entity: str, number: int) -> bytes:
    return b"%b\xff%d" % (entity.encode(), number)


def late_key(entity: str, number: int) -> bytes:
    return b"%b\xfflate %d" % (entity.encode(), number)


def _checksum(key: bytes, value: bytes) -> int:
    return zlib.crc32(value, zlib.crc32(key))


class PageStore:
    """Owns the pages of one set of entities, and their late records. What the disk cannot take stays in memory."""

    def __init__(self, logged: bool = False) -> None:
        """If it is `logged`, it keeps its changes for `take_changes`."""
        self._unwritten: Changes = {}
        self._unwritten_bytes = 0
        self._write_at = _BUFFER_BYTES
        self._on_disk = False
        self._changes: Changes | None = {} if logged else None
        self._newer: set[bytes] | None = None  # while it is being restored: the keys that have changed meanwhile

    @property
    def restored(self) -> bool:
        return self._newer is None

    def begin_restoring(self) -> None:
        """Nothing may be read from now until `end_restoring`."""
        self._newer = set(self._unwritten if self._changes is None else self._changes)

    def restore(self, entries: Iterable[tuple[bytes, bytes | None]]) -> None:
        """Some of what `take_changes` once gave, in order."""
        newer = self._newer or ()
        self._buffer({key: value for key, value in entries if key not in newer})

    def end_restoring(self) -> None:
        self._newer = None

    def update(self, changes: Mapping[bytes, bytes | None]) -> None:
        if self._changes is not None:
            self._changes.update(changes)
        if self._newer is not None:
            self._newer.update(changes)
        self._buffer(changes)

    def take_changes(self) -> Changes:
        changes = self._changes
        if not changes:
            return {}
        self._changes = {}
        return changes

    def get(self, key: bytes) -> bytes:
        """Of a key that a row says is there."""
        value = self._unwritten.get(key)
        if key not in self._unwritten:
            value = self._read("SELECT key, checksum, value FROM pages WHERE key = ?", key).get(key)
        if value is None:
            entity = key.partition(RESERVED)[0].decode()
            raise StateError(
                f"A part of the journal of the entity {shown(entity)} is missing. Start again, which reads it anew. If "
                "that does not help, the journal's topic has lost records: use `streamdbn run --rebuild`."
            )
        return value

    def everything(self) -> dict[bytes, bytes]:
        entries = self._read("SELECT key, checksum, value FROM pages") | self._unwritten
        return {key: value for key, value in entries.items() if value is not None}

    @cached_property
    def _database(self) -> sqlite3.Connection:
        database = sqlite3.connect("", check_same_thread=False)
        database.executescript(_SCHEMA)
        return database

    def _read(self, query: str, *values: bytes) -> dict[bytes, bytes]:
        if not self._on_disk:
            return {}
        try:
            found = self._database.execute(query, values).fetchall()
            if any(checksum != _checksum(key, value) for key, checksum, value in found):
                raise sqlite3.DatabaseError("a checksum is wrong")
        except (sqlite3.Error, TypeError) as cause:
            raise StateError(
                f"The journal's temporary file is damaged ({cause}). Check the disk, and start again from the stored "
                "state, which is whole."
            ) from None
        return {key: value for key, _, value in found}

    def _buffer(self, changes: Mapping[bytes, bytes | None]) -> None:
        self._unwritten.update(changes)
        self._unwritten_bytes += _ENTRY_BYTES * len(changes) + sum(map(len, filter(None, changes.values())))
        if self._unwritten_bytes >= self._write_at:
            self._write()

    def _write(self) -> None:
        removed = [(key,) for key, value in self._unwritten.items() if value is None]
        written = [(key, _checksum(key, value), value) for key, value in self._unwritten.items() if value is not None]
        try:
            with self._database as database:
                database.executemany("DELETE FROM pages WHERE key = ?", removed)
                database.executemany("INSERT OR REPLACE INTO pages VALUES (?, ?, ?)", written)
        except sqlite3.Error as cause:
            self._write_at = 2 * self._unwritten_bytes
            log.warning(
                "The journal's temporary file cannot be written (%s), so its pages stay in memory. Make room in the "
                "folder for temporary files, or set TMPDIR to another.",
                cause,
            )
            return
        self._on_disk = True
        self._unwritten = {}
        self._unwritten_bytes = 0
        self._write_at = _BUFFER_BYTES
