"""The compiled table of rows and its changelog, against plain dicts."""

import random
import struct

import numpy as np
import pytest

from streamdbn.tracking.stored.columns import Column
from streamdbn.tracking.stored.store import EntityStore, Replayed, collect_changes
from streamdbn.tracking.stored.stored_rows import StoredRows

NAMES = [*(f"pump-{k}" for k in range(150)), "é" * 63, "x" * 128, "x" * 129, "y" * 700]


def row_of(edition, front, body):
    return struct.pack("<BIIII", 3, edition, 17 + len(front), 0, 0) + front + body


def edition_and_body(row):
    edition, body = struct.unpack_from("<II", row, 1)
    return edition, row[body:]


def next_row(row, chance):
    """Mostly a little more at the end of its body, under a front that changes too."""
    front = chance.randbytes(chance.randrange(200, 204))
    if chance.random() < 0.03:
        return b""
    if not row:
        return row_of(0, front, chance.randbytes(chance.randrange(300)))
    edition, body = edition_and_body(row)
    kept = len(body) - chance.choice([0, 5, 5, 5, 60, 500])
    return row_of(edition + (chance.random() < 0.02), front, body[: max(kept, 0)] + chance.randbytes(70))


def put(store, rows):
    store.rows.put(store.admit(list(rows)), Column.of(list(rows.values())), np.zeros(len(rows), np.int64), 0, len(rows))


def read_as_documented(compacted):
    rows = {key.decode(): row for key, row in compacted.items() if key[0] != 0xFF}
    for key, delta in sorted(compacted.items()):
        if key[0] == 0xFF:
            row = rows[key[2:].decode()]
            rows[key[2:].decode()] = row[: struct.unpack_from("<I", row, 5)[0] + int.from_bytes(delta[:3])] + delta[3:]
    return rows


def essence(rows):
    return {name: edition_and_body(row) for name, row in rows.items()}


@pytest.mark.parametrize("seed", range(2))
def test_each_stores_share_of_the_changes_brings_its_rows_back(seed):
    chance = random.Random(seed)
    stores = [EntityStore() for _ in range(3)]
    expected = [{} for _ in stores]
    logs = [[] for _ in stores]
    for _ in range(120):
        for number in chance.choices(range(3), k=4):
            changed = {name: next_row(expected[number].get(name), chance) for name in chance.sample(NAMES, 40)}
            put(stores[number], changed)
            expected[number] = {name: row for name, row in (expected[number] | changed).items() if row}
        keys, values, ends = collect_changes(stores)
        records = list(zip(keys.tolist(), values.tolist(), strict=True))
        for number, log in enumerate(logs):
            log += records[ends[number] : ends[number + 1]]
    for store, rows, log in zip(stores, expected, logs, strict=True):
        compacted = {key: value for key, value in dict(log).items() if value is not None}
        assert dict(store.rows.items()) == rows
        assert (len(store.rows), store.row_bytes) == (len(rows), sum(map(len, rows.values())))
        assert store.rows.absent(NAMES) == [name for name in NAMES if name not in rows]
        assert len(compacted) > 2 * len(rows)
        assert essence(read_as_documented(compacted)) == essence(Replayed.of(log).rows) == essence(rows)
        assert sorted(Replayed.of(log)) == sorted(compacted)


def test_entities_that_come_and_go_take_no_more_memory():
    store = EntityStore()
    sizes = []
    for generation in range(20):
        names = [f"{generation:02}-{k}" for k in range(100)]
        put(store, dict.fromkeys(names, row_of(0, b"", bytes(900))))
        store.rows.clear()
        assert store.take_changes() == dict.fromkeys(map(str.encode, names))
        sizes.append((len(store.rows._table.entries), len(store.rows._table.chunks.data)))
    assert sizes[0] == sizes[-1]


def test_rows_outlast_the_growth_of_a_large_table():
    chance = random.Random(0)
    rows = {str(k): chance.randbytes(chance.randrange(1, 40_000)) for k in range(2000)}
    assert StoredRows.of(rows) == rows


@pytest.mark.parametrize("delta", [b"\xff\xff\xffend", b"\x01", b"\x00\x00\x00"])
def test_a_damaged_delta_spoils_no_other_row(delta):
    rows = {b"a": row_of(0, b"front", b"body"), b"b": b"\x03short", b"c": row_of(0, b"", b"sound")}
    replayed = Replayed.of([*rows.items(), *((b"\xff\x01" + name, delta) for name in (b"a", b"b", b"nobody"))])
    assert (list(replayed.rows), replayed.rows["c"]) == (["a", "b", "c"], rows[b"c"])
    assert len(replayed.rows["a"]) <= len(rows[b"a"]) + len(delta)


@pytest.mark.parametrize("stranger", ["", "\ud800", b"a", None])
def test_anything_may_be_looked_for(stranger):
    assert StoredRows.of({"a": b"row"}).get(stranger) is None
