"""What the journal writes, keeps and survives."""

import numpy as np
import pytest

import streamdbn
from streamdbn.operator.processor import Processor
from streamdbn.tracking.stored import page_store
from streamdbn.tracking.stored.page_store import JournalNotReadyError
from streamdbn.tracking.stored.store import Replayed
from tests.support import models
from tests.support.changelog import Logged
from tests.support.places import ROOT

STEPS = {"slice": "step"}


def reading(time, entity="p", **fields):
    return {"entity": entity, "time": time, "temperature": 60 + time * 7 % 11 / 4, **fields}


def logged(times, **sections):
    running = Logged(models.pump(), **{"time": STEPS, **sections})
    for time in times:
        running.process([reading(time)])
        running.commit()
    return running


def test_a_worker_that_commits_every_record_writes_little_and_keeps_a_bounded_amount():
    spec = streamdbn.documents.read_document(ROOT / "benchmarks/models/fleet.yaml", streamdbn.ModelError)
    running = Logged(spec, time={"slice": "1m"})
    random = np.random.default_rng(0)
    kept = []
    for minute in range(640):
        readings = {f"y{k}": round(value, 4) for k, value in enumerate(random.normal(0, 2, 8).tolist())}
        running.process([{"entity": "fleet-00001", "time": 1_700_000_040 + 60 * minute, **readings}])
        running.commit()
        kept.append(running.kept)
    assert running.written / 640 < 200
    assert max(kept[480:]) < 1.02 * max(kept[320:480]) < 22_000


@pytest.mark.parametrize("value", [0.0, -0.0, 61.25, 0.1 + 0.2, 1e-7, -123456.654321, 3.9e9 + 0.5, 1e15, 5e-324])
def test_a_reading_is_stored_to_the_bit(value):
    spec = models.pump(temperature={"gaussian": {"mean": [0, 1, 2], "sd": 1e12}})
    running = models.operator(spec)
    running.process(reading(time, temperature=value) for time in range(50))
    journal = models.operator(spec, running.save()).tracker.reader.journal("p", 256)
    assert journal.readings[:, 3].tobytes() == np.full(50, value).tobytes()


def test_a_changelog_reads_the_same_whether_or_not_it_has_been_compacted():
    running = Logged(models.pump(), time=STEPS)
    records = []
    for time in [*range(90), 88, 89, 90]:
        running.process([reading(time, vibration=len(records) / 7)])
        changes, _ = running.operator.take_changes()
        records += changes.items()
        compacted = [pair for k, pair in enumerate(records) if pair[0] not in dict(records[k + 1 :])]
        for log in (records, compacted):
            recovered = streamdbn.Operator.of_partition(Processor(running.compiled), Replayed.of(log))
            assert recovered.tree("p").record == running.operator.tree("p").record


@pytest.mark.parametrize("ending", [{"delete": True}, {"reset": True}], ids=str)
def test_the_end_of_a_history_leaves_none_of_its_pages_or_waiting_records(ending):
    running = logged([*range(10), *range(50, 200), 10, 11])
    assert running.operator.store.waiting
    running.process([{"entity": "p", "time": 200, **ending}])
    running.commit()
    assert not running.journal
    assert running.changelog.pop(b"\xffwaiting p", None) == (b"0" if "reset" in ending else None)
    assert list(running.changelog) == [b"p"] * ("reset" in ending)


def test_a_fresh_start_leaves_nothing():
    running = logged([*range(10), *range(50, 200), 10, 11])
    descriptor = running.compiled.descriptor
    running.operator = streamdbn.Operator.of_partition(Processor(running.compiled), running.changelog, descriptor)
    running.commit()
    assert (running.changelog, running.journal) == ({}, {})


def test_live_records_do_not_wait_for_the_journal_and_late_ones_do():
    before = [*range(10), *range(11, 300)]
    running = logged(before[:-250])
    running.process(list(map(reading, before[-250:])))
    running.commit()
    running.recover(with_journal=False)
    live = running.process(list(map(reading, [*range(300, 340), 338])))
    with pytest.raises(JournalNotReadyError):
        running.process([reading(340), reading(100, vibration=2)])
    running.read_journal()
    late = running.process([reading(340), reading(100, vibration=2)])
    expected = models.operator(models.pump())
    expected.process(map(reading, before))
    assert live.lines == expected.process(map(reading, [*range(300, 340), 338])).lines
    assert late.lines == expected.process([reading(340), reading(100, vibration=2)]).lines


def test_slices_of_many_readings_make_shorter_pages_and_stay_open():
    def readings(minutes):
        times = [1_700_000_040 + 60 * minute + second / 2 for minute in minutes for second in range(120)]
        return [{"entity": "p", "time": time, "temperature": 60 + time % 7 / 3} for time in times]

    running = models.operator(models.pump(), time={"slice": "1m"})
    running.process(readings([*range(44), *range(45, 300)]))
    output = running.process(readings([44])[:1])
    in_order = models.operator(models.pump(), time={"slice": "1m"})
    expected = in_order.process(readings(range(44)) + readings([44])[:1] + readings(range(45, 300)))
    assert (len(output.posteriors), output.posteriors[-1]) == (256, expected.posteriors[-1])
    running.save()
    assert max(map(len, [*running.store.rows.values(), *running.store.pages.everything().values()])) < 16_000


@pytest.fixture
def on_disk(monkeypatch):
    """An operator that writes every page to its file at once."""
    monkeypatch.setattr(page_store, "_BUFFER_BYTES", 1)
    running = models.operator(models.pump())
    running.process(reading(time, entity) for time in range(100) for entity in "pq")
    return running


def test_a_full_disk_loses_nothing(on_disk, caplog):
    database = on_disk.store.pages._database
    database.execute(f"PRAGMA max_page_count = {database.execute('PRAGMA page_count').fetchone()[0]}")
    records = [reading(time, f"e{entity}") for time in range(200) for entity in range(40)]
    records += [reading(50, entity, vibration=2) for entity in ("p", "e7")]
    outputs = [on_disk.process(records[start : start + 500]) for start in range(0, len(records), 500)]
    assert "its pages stay in memory" in caplog.text
    expected = models.operator(models.pump())
    expected.process(reading(time, entity) for time in range(100) for entity in "pq")
    assert b"".join(output.lines for output in outputs) == expected.process(records).lines


@pytest.mark.parametrize(
    "damage", ["UPDATE pages SET value = zeroblob(length(value))", "DELETE FROM pages", "DROP TABLE pages"]
)
def test_a_damaged_file_is_never_believed(on_disk, damage):
    on_disk.store.pages._database.execute(damage)
    with pytest.raises(streamdbn.StateError, match=r"[Ss]tart again"):
        on_disk.process(reading(70, vibration=2))


def test_a_stored_slice_that_a_new_model_rules_out_is_withdrawn_and_blames_no_late_record():
    running = models.operator(models.pump())
    running.process([reading(0, health="ok"), reading(5, health="worn"), *map(reading, range(6, 40))])
    fixed = models.pump(health={"table": [np.eye(3).tolist()] * 2})
    output = models.operator(fixed, running.save()).process(reading(2))
    assert [(each["reason"], each["source"]["line"]) for each in output.rejections] == [("impossible", 2)]
    assert [each["slice"] for each in output.posteriors] == [2, *range(6, 40)]


@pytest.mark.parametrize("repeats", ["last", "mean", "each"])
def test_a_row_is_the_same_however_often_it_was_packed_on_the_way(repeats):
    random = np.random.default_rng(0)
    times = 1_700_000_040 + np.cumsum(random.integers(-20, 60, 300))
    records = [{"entity": "p", "time": time, "temperature": 60 + time % 2} for time in times.tolist()]
    often, once = (models.operator(models.pump(), time={"slice": "1m", "repeats": repeats}) for _ in range(2))
    for count, record in enumerate(records, 1):
        often.process(record)
        state = often.save()
        if count % 10 == 0:
            once.process(records[count - 10 : count])
            once.processor.compiled.active.cache.packed_lengths.fill(0)
            assert state == once.save()
