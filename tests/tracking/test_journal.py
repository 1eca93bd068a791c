"""Records for slices that are open but no longer recent."""

import json

import msgspec
import numpy as np
import pytest

from streamdbn import Operator
from streamdbn.learning.history.recording import Recorder
from streamdbn.tracking.looks import Extent
from streamdbn.tracking.stored.store import Replayed
from tests.support import models, unrolled
from tests.support.changelog import Logged
from tests.support.contract import Reference
from tests.support.evidence import sampled

START = 1_700_000_040
MINUTES = {"slice": "1m"}
WORN = {"worn": {"when": "health=worn", "raise": 0.6, "clear": 0.3}}


def reading(minute, entity="p", **fields):
    found = fields or {"temperature": 60 + minute * 7 % 11 / 4}
    return {"entity": entity, "time": START + 60 * minute, **found}


def operator(state=None, time=MINUTES, **sections):
    return models.operator(models.pump(), state, time, **sections)


def minutes_of(records):
    return [record["slice"] - START // 60 for record in records]


def last_of_each(*outputs):
    return {(each["entity"], each["slice"]): each for output in outputs for each in output.posteriors}


def in_order(records, **sections):
    return last_of_each(operator(**sections).process(sorted(records, key=lambda record: record["time"])))


def upload(order, missed, live):
    """Some history, an outage, live readings, and then what was missed."""
    late = list(range(40, 40 + missed))
    after = list(range(40 + missed, 40 + missed + live))
    if order == "among live readings":
        more = range(after[-1] + 1, after[-1] + 1 + missed)
        return [*range(40), *after, *(minute for pair in zip(late, more, strict=True) for minute in pair)]
    arranged = {"oldest first": late, "newest first": late[::-1]}
    return [*range(40), *after, *arranged.get(order, np.random.default_rng(0).permutation(late).tolist())]


ORDERS = ["oldest first", "newest first", "shuffled", "among live readings"]


@pytest.mark.parametrize("live", [1, 4, 5, 60])
@pytest.mark.parametrize("order", ORDERS)
def test_an_upload_counts_and_the_last_record_of_each_slice_is_exact(order, live):
    records = list(map(reading, upload(order, 60, live)))
    running = operator()
    outputs = [running.process(records), running.flush()]
    assert not any(output.rejections for output in outputs)
    assert last_of_each(*outputs) == in_order(records)


@pytest.mark.parametrize("order", ORDERS[:3])
def test_an_upload_that_fills_its_gap_is_published_with_no_wait(order):
    records = list(map(reading, upload(order, 60, 30)))
    assert last_of_each(operator().process(records)) == in_order(records)


@pytest.mark.parametrize("missed", [100, 1000])
@pytest.mark.parametrize("order", ORDERS)
def test_an_upload_costs_and_publishes_in_proportion_to_its_size(order, missed):
    minutes = upload(order, missed, missed)
    running = operator(time={"slice": "1m", "reorder": "7d"})
    running.process(map(reading, minutes))
    running.flush()
    assert running.counts["accepted"] == len(minutes)
    assert running.counts["posteriors"] < 5 * len(minutes)
    assert running.counts["propagations"] < 10 * len(minutes)


def test_a_lone_late_record_revises_every_later_slice_at_once():
    running = operator()
    running.process(reading(minute) for minute in range(300) if minute != 100)
    assert minutes_of(running.process(reading(100)).posteriors) == list(range(100, 300))


def test_a_record_that_is_sent_again_publishes_nothing():
    running = operator()
    running.process(map(reading, range(100)))
    outputs = [running.process(map(reading, range(100))), running.flush()]
    assert [(output.posteriors, output.rejections) for output in outputs] == [([], [])] * 2


def test_late_records_that_wait_come_out_when_their_entity_has_been_quiet():
    running = operator()
    running.process(reading(minute) for minute in [*range(10), *range(50, 150), 10])
    assert not running.process(map(reading, [11, 12])).posteriors
    assert not running.wait(4).posteriors
    restarted = operator(running.save())
    assert minutes_of(running.wait(1).posteriors) == [11, 12, *range(50, 150)]
    assert not running.wait(60).posteriors
    assert minutes_of(restarted.wait(5).posteriors) == [11, 12, *range(50, 150)]


@pytest.mark.parametrize(("reorder", "slices", "spacing"), [(None, 256, 1), (None, 256, 5), ("7d", 10_080, 1)])
def test_just_the_newest_slices_with_evidence_are_open(reorder, slices, spacing):
    running = operator(time={"slice": "1m", "reorder": reorder})
    minutes = range(0, (slices + 100) * spacing, spacing)
    running.process(map(reading, minutes))
    oldest_open = minutes[-slices]
    (late,) = running.process(reading(minutes[-slices - 1], vibration=2)).rejections
    assert f"`time.reorder: {slices + 1}` would have been enough" in late["message"]
    output = running.process(reading(oldest_open, vibration=2))
    assert minutes_of(output.posteriors) == list(minutes[-slices:])
    expected = operator().process([*map(reading, minutes[: -slices + 1]), reading(oldest_open, vibration=2)])
    assert output.posteriors[0] == expected.posteriors[-1]


def test_a_late_record_that_later_evidence_rules_out_is_rejected_and_the_rest_of_its_upload_counts():
    history = [*map(reading, range(10)), *map(reading, range(30, 150)), reading(50, health="ok")]
    late = [reading(minute, health="failed") if minute in (10, 17) else reading(minute) for minute in range(10, 30)]
    running = operator()
    outputs = [running.process(history + late), running.flush()]
    rejections = [each for output in outputs for each in output.rejections]
    assert [(each["reason"], json.loads(each["original"])["health"]) for each in rejections] == [
        ("impossible", "failed")
    ] * 2
    assert [each["source"]["line"] for each in rejections] == [len(history) + 1, len(history) + 8]
    assert "together with health=ok at 2023-11-14T23:04:00Z" in rejections[0]["message"]
    assert last_of_each(*outputs) == in_order([each for each in history + late if each.get("health") != "failed"])


def test_a_late_reset_begins_a_history_with_the_readings_since():
    running = operator()
    running.process(map(reading, range(200)))
    output = running.process(reading(80, reset=True))
    assert output.posteriors == operator().process(map(reading, range(81, 200))).posteriors
    assert [each["reason"] for each in running.process(reading(70)).rejections] == ["late"]


def test_an_upload_does_not_undo_what_a_live_reading_did_to_an_alert():
    records = [*map(reading, range(10)), reading(70, health="worn"), *map(reading, range(10, 70))]
    running = operator(alerts=WORN)
    events = running.process([*records, reading(71, temperature=68)]).alerts
    assert [(event["state"], *minutes_of([event])) for event in events] == [("firing", 70)]


def test_an_upload_is_judged_once_by_what_it_says_of_the_present():
    live = [reading(minute, duty="light") for minute in range(20, 100)]
    running = operator(alerts={"bad": {"when": "health=failed", "raise": 0.6}})
    assert not running.process([*map(reading, range(10)), *live]).alerts
    events = running.process(reading(minute, temperature=70) for minute in range(10, 20)).alerts
    assert [(event["state"], *minutes_of([event])) for event in events] == [("firing", 99)]


@pytest.mark.parametrize(("ahead", "wrong", "fault"), [(10**5, 20, 300), (1440, 5, 27), (10**5, 200, 27)])
def test_alerts_follow_the_right_times_again_after_a_burst_of_wrong_ones(ahead, wrong, fault):
    burst = [reading(minute, duty="light") for minute in range(ahead, ahead + wrong)]
    alerts = {"hot": {"when": "surprise", "raise": 3}}
    running = operator(alerts=alerts, surprise=True)
    records = [*map(reading, range(10)), *burst, *map(reading, range(10, fault))]
    assert not running.process(records).rejections
    faulty = running.process(reading(minute, temperature=10) for minute in range(fault, fault + 30))
    (event,) = faulty.alerts + running.flush().alerts
    assert fault <= minutes_of([event])[0] < fault + 30


def scattered(spec, seed, slices, entities, delays=(0, 2, 9, 17, 45)):
    """Split, sent again, conflicting and reset, and many of them long after their time."""
    random = np.random.default_rng(seed)
    arrivals = []
    for entity in range(entities):
        minute = 0
        for found in sampled(spec, slices, seed * 10 + entity, hidden=0.1):
            minute += int(random.choice([0, 1, 2], p=[0.1, 0.8, 0.1]))
            record = {"entity": f"e{entity}", "time": START + 60 * minute + 20 * int(random.integers(3)), **found}
            if random.random() < 1 / slices:
                record["reset"] = True
            for _ in range(1 + (random.random() < 0.1)):
                arrivals.append((minute + random.choice(delays, p=[0.6, 0.1, 0.1, 0.1, 0.1]), record))
    return [record for _, record in sorted(arrivals, key=lambda pair: pair[0])]


RULES = {
    "usual": {},
    "paused gaps": {"gaps": "pause"},
    "short histories": {"max_gap": 2},
    "each reading": {"repeats": "each"},
    "the last reading": {"repeats": "last"},
}


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "rules"), list(enumerate(RULES)))
def test_what_is_rejected_and_what_is_published_last_are_as_the_rules_say(seed, rules):
    spec = models.pump(vibration={"valid": None}) if seed % 2 else models.random_model(seed)
    time = {"slice": "1m", "reorder": 20, **RULES[rules]}
    published = models.discrete(spec)[:2]
    running = models.operator(spec, time=time, publish={"variables": published, "smooth": seed % 3})
    reference = Reference(spec, published, 20, time.get("max_gap", np.inf), "gaps" in time, seed % 3)
    reference.repeats = time.get("repeats", "mean_by_time")
    records = scattered(spec, seed, slices=55, entities=1)
    verdicts = list(map(reference.take, records))
    outputs = [running.process(records), running.flush()]
    rejected = {each["source"]["line"]: each["reason"] for output in outputs for each in output.rejections}
    assert rejected == {line: verdict for line, verdict in enumerate(verdicts, 1) if isinstance(verdict, str)}
    found = last_of_each(*outputs)
    for number in sorted(reference.entities["e0"].slices)[::-4]:
        unrolled.assert_close(found["e0", number], reference.posterior("e0", number), 1e-10)


CONFIGS = {
    "plain": {},
    "a short journal": {"time": {"slice": "1m", "reorder": 24}},
    "no late records but recent ones": {"time": {"slice": "1m", "reorder": 4}},
    "each reading": {"time": {"slice": "1m", "repeats": "each"}},
    "smoothing and surprise": {"publish": {"smooth": 3}, "surprise": True},
    "by slice": {"publish": {"when": "slice", "min_change": 0.01}},
    "alerts": {"alerts": WORN | {"quiet": {"when": "silent", "after": "4m"}}},
}


def everything(outputs):
    return (
        b"".join(output.lines for output in outputs),
        [each for output in outputs for each in output.rejections],
        [each for output in outputs for each in output.alerts],
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", CONFIGS)
def test_batches_snapshots_recoveries_and_a_full_cache_change_no_byte(name):
    sections = {"time": MINUTES, **CONFIGS[name]}
    records = scattered(models.pump(), len(name), slices=420, entities=4)
    whole = operator(**sections)
    expected = everything([whole.process(records), whole.flush()])
    random = np.random.default_rng(0)
    saved = operator(**sections)
    logged = Logged(models.pump(), cache_bytes=12_000, **sections)
    from_saved, from_logged = [], []
    for batch in np.split(np.array(records), np.unique(random.integers(1, len(records), 200))):
        from_saved.append(saved.process(batch.tolist()))
        from_logged.append(logged.process(batch.tolist()))
        if random.random() < 0.8:
            logged.commit()
            if random.random() < 0.3:
                logged.recover()
        if random.random() < 0.03:
            saved = operator(saved.save(), **sections)
    assert everything([*from_saved, saved.flush()]) == expected
    assert everything([*from_logged, logged.operator.flush()]) == expected
    assert saved.save() == whole.save()


def test_learning_sees_an_upload_as_if_it_had_come_in_order():
    def recorded(minutes):
        running = operator()
        recorder = Recorder(running.tracker)
        running.processor.observer = recorder.observe
        running.process(map(reading, minutes))
        recording = recorder.finish()
        return recording.numbers.tolist(), recording.ages.tolist(), recording.evidence[:, 3].tolist()

    minutes = upload("shuffled", 60, 30)[:-1]
    assert recorded(minutes) == recorded(sorted(minutes))


def test_the_journal_shows_the_newest_slices_with_their_readings_and_changes_nothing():
    running = operator(alerts=WORN)
    published = running.process(map(reading, range(400))).posteriors[-256:]
    before = running.save()
    journal = running.tracker.reader.journal("p", 256)
    assert journal.numbers.tolist() == [each["slice"] for each in published]
    assert journal.readings[:, 3].tolist() == [reading(minute)["temperature"] for minute in range(144, 400)]
    column = running.processor.compiled.result_columns.columns["posterior", "health", "worn"]
    expected = [each["posterior"]["health"]["worn"] for each in published]
    np.testing.assert_allclose(journal.results[:, column], expected, rtol=1e-11)
    assert (journal.newest, journal.whole) == (255, False)
    assert running.save() == before
    assert running.tracker.reader.journal("nobody", 256) is None


def test_an_alert_keeps_what_raised_it_after_its_slice_has_left_the_journal():
    running = operator(alerts=WORN)
    (event,) = running.process(reading(t, temperature=60 if t < 9 else 68, vibration=2.0) for t in range(600)).alerts
    restarted = operator(running.save(), alerts=WORN)
    (outcome,) = restarted.tracker.reader.look(["p"], Extent.LAST_SLICE)
    kept = restarted.processor.alert_encoder.events(outcome._replace(alert_events=restarted.tracker.reader.alerts("p")))
    assert event["drivers"]
    assert json.loads(msgspec.json.encode(kept)) == [event]


@pytest.mark.parametrize("compacted", [False, True])
def test_a_replica_that_missed_every_tombstone_recovers_the_same_state(compacted):
    processor = operator().processor
    running = Operator.of_partition(processor, {})
    log = []
    for minute in [*range(10), *range(70, 150), *range(10, 70), *range(150, 170)]:
        running.process(reading(minute))
        log += running.take_changes()[0].items()
    kept = [(key, value) for key, value in log if value is not None]
    if compacted:
        last = {key: offset for offset, (key, _) in enumerate(kept)}
        kept = [kept[offset] for offset in sorted(last.values())]
    recovered = Operator.of_partition(processor, Replayed.of(kept))
    assert len(kept) < len(log) and not recovered.store.waiting
    assert recovered.store.rows == Operator.of_partition(processor, Replayed.of(log)).store.rows
    assert recovered.process(reading(170)).lines == running.process(reading(170)).lines
