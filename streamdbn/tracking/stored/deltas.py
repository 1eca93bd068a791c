"""Writes a row that has changed a little as a *delta*: the end of its body, from the first byte that differs.

An entity's deltas have the keys 1, 2, ... and apply in that order to the row that was last written whole. The last is
written again, longer, for as long as it is small, so that a recovery has few to read. A whole row removes them.
"""

from collections.abc import Iterable, Sequence
from itertools import repeat
from operator import itemgetter

import numpy as np

from streamdbn.arrays import Bytes, Ints, Record, Records, int_fields
from streamdbn.native.jit import entry, inline
from streamdbn.native.varints import get_bits
from streamdbn.tracking.stored.rows import FORMAT, Header

Changes = dict[bytes, bytes | None]  # None removes the key

# An entity's key is its name in UTF-8, in which this byte never occurs.
RESERVED = b"\xff"

_MOST_DELTAS = 31  # their numbers come before any letter with which another reserved key begins
_PREFIXES = [RESERVED + bytes([number]) for number in range(_MOST_DELTAS + 1)]
_AFTER_DELTAS = RESERVED + bytes([_MOST_DELTAS + 1])
_PREFIX_BYTES = len(_AFTER_DELTAS)
_START_BYTES = 3
_LAST_START = 256**_START_BYTES - 1
_SMALL_DELTA = 128
_NO_EDITION = -1
_HALF_WORD = 2**32
# What to write for a row. A *chain* is the number of an entity's last delta, times _HALF_WORD, plus that delta's start.
_PLAN = int_fields("number", "cut", "start", "chain")  # `number` is 0 for the whole row


def is_delta(key: bytes) -> bool:
    return RESERVED < key < _AFTER_DELTAS


def _patched(row: bytes, delta: bytes) -> bytes:
    return row[: Header.of(row).body + int.from_bytes(delta[:_START_BYTES])] + delta[_START_BYTES:]


def replay_changes(entries: dict[bytes, bytes], changes: Iterable[tuple[bytes, bytes | None]]) -> None:
    """Takes a changelog's records in order. A delta that another follows is final, so it is not kept apart.

    A replica that was away can miss tombstones, so a delta counts only if it comes after its entity's whole row.
    """
    for key, value in changes:
        if is_delta(key):
            _replay_delta(entries, key, value)
            continue
        if entries.pop(key, None) is not None and not key.startswith(RESERVED):
            for prefix in _PREFIXES[1:]:
                entries.pop(prefix + key, None)
        if value is not None:
            entries[key] = value


def _replay_delta(entries: dict[bytes, bytes], key: bytes, delta: bytes | None) -> None:
    name = key[_PREFIX_BYTES:]
    if delta is None or name not in entries:
        entries.pop(key, None)
        return
    entries[key] = delta
    if earlier := entries.pop(_PREFIXES[key[1] - 1] + name, None):
        entries[name] = _patched(entries[name], earlier)


class Deltas:
    """Knows which deltas the changelog has of each entity."""

    def __init__(self) -> None:
        self._chains: dict[str, int] = {}

    def recover(self, rows: dict[str, bytes], deltas: dict[bytes, bytes]) -> None:
        """Brings the rows up to date."""
        for key in sorted(deltas, key=itemgetter(1)):
            entity = key[_PREFIX_BYTES:].decode()
            if entity in rows:
                rows[entity] = _patched(rows[entity], deltas[key])
                self._chains[entity] = key[1] * _HALF_WORD + int.from_bytes(deltas[key][:_START_BYTES])

    def changes(self, entities: Sequence[str], before: list[bytes], after: list[bytes]) -> Changes:
        """`before` are the rows as the changelog has them. An empty row is none."""
        chains = np.fromiter(map(self._chains.get, entities, repeat(0)), np.int64, len(entities))
        plans = np.zeros(len(entities), _PLAN)
        _plan_all(*_joined(before), *_joined(after), chains, plans)
        changes: Changes = {}
        for entity, row, (number, cut, start, chain) in zip(entities, after, plans.tolist(), strict=True):
            name = entity.encode()
            if number:
                changes[_PREFIXES[number] + name] = start.to_bytes(_START_BYTES) + row[cut:]
                self._chains[entity] = chain
                continue
            changes[name] = row or None
            if chain:
                del self._chains[entity]
                for prefix in _PREFIXES[1 : chain // _HALF_WORD + 1]:
                    changes[prefix + name] = None
        return changes


def _joined(rows: list[bytes]) -> tuple[Bytes, Ints]:
    return np.frombuffer(b"".join(rows), np.uint8), np.fromiter(map(len, rows), np.int64, len(rows))


@inline
def _edition_and_body(row: Bytes) -> tuple[int, int]:
    if not len(row) or row[0] != FORMAT:
        return _NO_EDITION, 0
    word, _ = get_bits(row, 1)
    return word % _HALF_WORD, word // _HALF_WORD


@inline
def _common_start(first: Bytes, second: Bytes) -> int:
    length = min(len(first), len(second))
    at = 0
    while at + 8 <= length and get_bits(first, at)[0] == get_bits(second, at)[0]:
        at += 8
    while at < length and first[at] == second[at]:
        at += 1
    return at


@inline
def _plan(old: Bytes, new: Bytes, chain: int, plan: Record) -> None:
    plan.chain = chain
    old_edition, old_body = _edition_and_body(old)
    edition, body = _edition_and_body(new)
    if edition == _NO_EDITION or edition != old_edition:
        return
    start = _common_start(old[old_body:], new[body:])
    number = chain // _HALF_WORD
    last_start = chain % _HALF_WORD
    if number and (start <= last_start or len(new) - body - last_start <= _SMALL_DELTA):
        start = min(start, last_start)
    else:
        number += 1
    saves_much = 2 * (len(new) - body - start) < len(new)
    if saves_much and start <= _LAST_START and number <= _MOST_DELTAS:
        plan.number = number
        plan.cut = body + start
        plan.start = start
        plan.chain = number * _HALF_WORD + start


@entry
def _plan_all(before: Bytes, old_sizes: Ints, after: Bytes, new_sizes: Ints, chains: Ints, plans: Records) -> None:
    old = 0
    new = 0
    for k in range(len(plans)):
        _plan(before[old : old + old_sizes[k]], after[new : new + new_sizes[k]], chains[k], plans[k])
        old += old_sizes[k]
        new += new_sizes[k]
