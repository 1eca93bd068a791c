"""Feeds a known stream, injects seeded faults, and compares the committed output with `replay`, record for record.

python -m tests.support.faults [COUNT [SEED]]
"""

import itertools
import random
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

from tests.support.broker import Broker, wait_for
from tests.support.deployment import DECISIONS, PATIENCE, Deployment, stream
from tests.support.sabotage import STEPS

PROCESS_FAULTS = ["kill", "join", "terminate", "pause", "restart the broker"]
_PARTITIONS, _MOST_WORKERS = 4, 3
_LAP_SECONDS = 3 * 3600


class Harness:
    def __init__(self, deployment, seed):
        self._deployment, self._broker, self._random = deployment, deployment.broker, random.Random(seed)
        self._messages, self._feeding = stream(seed, 3000, 150), threading.Event()
        self.done, self.records = Counter(), 0

    def run(self, faults):
        """Returns the number of posteriors."""
        self._broker.create(self._deployment.input, _PARTITIONS)
        # Small segments keep the cleaner busy, so that recovery meets compacted rows and emptied markers.
        cleaning = {"segment_ms": 2000, "min_cleanable_dirty_ratio": 0.01, "delete_retention_ms": 1000}
        self._broker.create(self._deployment.changelog, _PARTITIONS, cleanup_policy="compact", **cleaning)
        self._join().wait_until_ready()
        self._feeding.set()
        feeder = threading.Thread(target=self._feed)
        feeder.start()
        try:
            for fault in faults:
                time.sleep(self._random.uniform(0, 0.5))
                self._inject(fault)
                self.done[fault] += 1
                self._alive() or self._join()
        finally:
            self._feeding.clear()
            feeder.join()
        posteriors = self._deployment.assert_same_as_replay()
        self.events = len(self._deployment.events())
        return posteriors

    def _feed(self):
        """Each lap is the same stream, later, so histories go on for the whole run."""
        producer = self._broker.producer()
        for lap, index in itertools.product(range(10_000), range(0, len(self._messages), 10)):
            if not self._feeding.is_set():
                break
            for message in self._deployment.addressed(self._messages[index : index + 10]):
                head, _, tail = message["value"].partition(b'"time": ')
                message["value"] = b'%s"time": %d%s' % (head, int(tail[:10]) + lap * _LAP_SECONDS, tail[10:])
                producer.produce(self._deployment.input, **message)
                self.records += 1
            producer.poll(0)
            time.sleep(0.03)
        assert producer.flush(120) == 0

    def _alive(self):
        """A worker may end only because of a fault that was ordered."""
        assert all(worker.poll() in (None, 0, -signal.SIGKILL) for worker in self._deployment.workers), (
            self._deployment.logs()
        )
        return [worker for worker in self._deployment.workers if worker.poll() is None]

    def _join(self):
        return self._deployment.start(module="tests.support.sabotage")

    def _busy_worker(self):
        busy = wait_for(
            lambda: [worker for worker in self._alive() if worker.partitions()], PATIENCE, self._deployment.logs
        )
        return self._random.choice(busy)

    def _inject(self, fault):
        if fault in STEPS:
            worker = self._busy_worker()
            worker.trigger.write_text(fault)
            wait_for(lambda: not worker.trigger.exists(), PATIENCE, lambda: f"{fault}\n{worker.log}")
            if fault.startswith("die"):
                worker.wait(30)
        elif fault == "kill":
            # Half the time any worker, so that some die while they start or recover.
            worker = self._random.choice(self._alive()) if self._random.random() < 0.5 else self._busy_worker()
            worker.kill()
            worker.wait()
        elif fault == "join":
            if len(self._alive()) >= _MOST_WORKERS:
                self._busy_worker().stop()
            self._join()
        elif fault == "terminate":
            self._busy_worker().stop()
        elif fault == "pause":
            self._pause()
        else:
            self._busy_worker()
            self._broker.kill()
            time.sleep(60 if fault == "stop the broker for a minute" else 0)
            self._broker.start()

    def _pause(self):
        sleeper = self._busy_worker()
        others = [worker for worker in self._alive() if worker is not sleeper] or [self._join()]
        sleeper.send_signal(signal.SIGSTOP)
        wait_for(
            lambda: sum(len(worker.partitions() or ()) for worker in others) == _PARTITIONS,
            PATIENCE,
            self._deployment.logs,
        )
        time.sleep(0.3)
        sleeper.send_signal(signal.SIGCONT)


def run(directory, faults, seed):
    with (
        Broker(directory / "kafka") as broker,
        Deployment(broker, directory, partitions=_PARTITIONS, **DECISIONS) as deployment,
    ):
        harness = Harness(deployment, seed)
        return harness, harness.run(faults)


def main(count=200, seed=1):
    choose = random.Random(seed)
    faults = [*STEPS, *PROCESS_FAULTS, "stop the broker for a minute"]
    faults += choose.choices(
        [*PROCESS_FAULTS, *STEPS], [14, 8, 6, 4, 1] + [1] * len(STEPS), k=max(count - len(faults), 0)
    )
    choose.shuffle(faults)
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as directory:
        harness, posteriors = run(Path(directory), faults, seed)
    kinds = Counter("fail a step of the commit" if fault in STEPS else fault for fault in harness.done.elements())
    print(
        f"{len(faults)} faults with seed {seed} in {(time.monotonic() - began) / 60:.0f} minutes: "
        f"{dict(kinds.most_common())}"
    )
    print(
        f"{harness.records:,} records gave {posteriors:,} posteriors and {harness.events:,} alert events. Each "
        "equals replay's."
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
