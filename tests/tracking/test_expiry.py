"""Which entities a commit deletes under `time.expire`."""

from tests.support import models

START = 1_700_000_040
BUSY = [f"busy-{k}" for k in range(5)]


def expiring():
    return models.operator(models.pump(), time={"slice": "1m", "expire": "80m"})


def commit(running, minute, entities):
    running.process({"entity": entity, "time": START + 60 * minute, "temperature": 60} for entity in entities)
    running.take_changes()
    return set(running.store.rows)


def test_an_idle_entity_goes_at_the_first_sweep_after_its_time_and_a_successor_stays():
    running = expiring()
    commit(running, 0, ["idle", *BUSY])
    kept = [minute for minute in range(1, 95) if "idle" in commit(running, minute, BUSY)]
    assert kept == list(range(1, 90))
    commit(running, 95, ["successor", *BUSY])
    assert all("successor" in commit(running, minute, BUSY) for minute in range(96, 175))


def test_a_sweep_of_many_entities_goes_on_over_several_commits_and_spares_any_heard_meanwhile():
    running = expiring()
    commit(running, 0, [f"idle-{k}" for k in range(5000)])
    many = [f"busy-{k}" for k in range(20)]
    commit(running, 10, many)
    assert len(commit(running, 100, many)) == 5020 - 2048
    commit(running, 1, ["idle-0"])
    assert commit(running, 100, []) == {"idle-0", *many}


def test_one_wrong_time_expires_nobody():
    running = expiring()
    commit(running, 0, BUSY)
    for minute in (1000, 2000, 3000):
        assert commit(running, minute, ["wrong"]) == {"wrong", *BUSY}
