import math

import numpy as np
import pytest

from streamdbn.worker.rekeying.merging import Merger


class Queue:
    """A merger with the items that wait, for sources that have names."""

    def __init__(self, names, slack, patience, leap=math.inf):
        self.merger = Merger(len(names), slack, patience, leap, now=0)
        self._names = list(names)
        self._items = []

    def add(self, name, times, caught_up, now):
        number = self._names.index(name)
        self._items += [(number, time) for time in times]
        self.merger.caught_up[number] = caught_up
        self.merger.hear(np.full(len(times), number), now)

    def take(self, now, most=None):
        """What is let out, in order, as (source, time)."""
        sources = np.array([number for number, _ in self._items], np.int64)
        times = np.array([time for _, time in self._items], float)
        chosen = self.merger.take(sources, times, now, most).chosen.tolist()
        out = [(self._names[self._items[k][0]], self._items[k][1]) for k in chosen]
        gone = set(chosen)
        self._items = [item for k, item in enumerate(self._items) if k not in gone]
        return out


def merged(logs, seed):
    """Feeds the logs in fetches of random size and order."""
    random = np.random.default_rng(seed)
    queue = Queue(logs, slack=0, patience=5, leap=20)
    left = {name: list(times) for name, times in logs.items()}
    out = []
    while any(left.values()):
        name = random.choice([name for name, times in left.items() if times])
        size = random.integers(1, 300)
        part, left[name] = left[name][:size], left[name][size:]
        queue.add(name, part, not left[name], now=0)
        out += queue.take(now=0)
    return out + queue.take(now=5)


@pytest.mark.parametrize("seed", range(5))
def test_backlogs_of_any_density_come_out_in_time_order(seed):
    random = np.random.default_rng(seed)
    logs = {
        name: np.sort(random.integers(0, 5000, size)).tolist() for name, size in [("a", 3000), ("b", 400), ("c", 3)]
    }
    assert [time for _, time in merged(logs, seed)] == sorted(time for times in logs.values() for time in times)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("wrong", [10**9, -(10**9)])
def test_wrong_times_neither_stall_a_source_nor_let_it_run_ahead(wrong, seed):
    logs = {"right": list(range(2000)), "faulty": [wrong if time % 10 == 0 else time for time in range(2000)]}
    out = merged(logs, seed)
    assert [time for name, time in out if name == "faulty"] == logs["faulty"]
    times = np.array([time for _, time in out if time != wrong])
    assert (np.maximum.accumulate(times) - times).max() <= 6


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("length", [5, 60, 1500])
@pytest.mark.parametrize("shift", [10**6, -(10**6), -500])
def test_a_burst_of_wrong_times_does_not_disturb_the_order_of_the_others(shift, length, seed):
    burst = [1000.5 + shift + k // 100 for k in range(length)]
    logs = {"right": list(range(3000)), "faulty": [*range(1000), *burst, *range(1000, 3000)]}
    times = np.array([time for _, time in merged(logs, seed) if time % 1 == 0])
    assert len(times) == 6000
    assert (np.maximum.accumulate(times) - times).max() <= 20


@pytest.mark.parametrize("seed", range(3))
def test_sparse_sources_and_true_leaps_keep_their_order(seed):
    logs = {"outage": [*range(500), *range(9000, 12_000)], "sparse": list(range(0, 12_000, 50)), "one": [7000]}
    assert [time for _, time in merged(logs, seed)] == sorted(time for times in logs.values() for time in times)


def test_an_idle_source_is_awaited_for_a_bounded_time_and_a_backlog_for_as_long_as_it_takes():
    queue = Queue(["quiet", "busy"], slack=10, patience=5)
    queue.add("quiet", [100], caught_up=True, now=0)
    queue.add("busy", [105, 200], caught_up=True, now=1)
    assert [queue.take(now) for now in (1, 4.9, 5)] == [[("quiet", 100), ("busy", 105)], [], [("busy", 200)]]
    queue.add("quiet", [], caught_up=False, now=6)
    queue.add("busy", [300], caught_up=True, now=6)
    assert queue.take(now=1000) == []


def test_a_source_that_keeps_sending_old_times_is_awaited_once_and_again_when_it_has_recovered():
    queue = Queue(["old", "busy"], slack=10, patience=5)
    released = []
    for now in range(8):
        queue.add("old", [now], caught_up=True, now=now)
        queue.add("busy", [1000 + now], caught_up=True, now=now)
        released.append(sum(name == "busy" for name, _ in queue.take(now)))
    assert released == [0, 0, 0, 0, 0, 6, 1, 1]
    queue.add("old", [1008], caught_up=True, now=8)
    queue.add("busy", [1100], caught_up=True, now=8)
    assert queue.take(now=8) == [("old", 1008)]


@pytest.mark.parametrize("most", [2, 100])
def test_small_steps_keep_the_order(most):
    queue = Queue("ab", slack=0, patience=0)
    queue.add("a", [1, 2, 2, 5, 9], caught_up=True, now=0)
    queue.add("b", [2, 3, 4, 9], caught_up=True, now=0)
    steps = list(iter(lambda: queue.take(1, most), []))
    assert max(map(len, steps)) <= most
    assert "".join(name for step in steps for name, _ in step) == "aaabbbaab"
