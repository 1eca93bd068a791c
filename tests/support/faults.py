"""Feeds a known stream to workers on three brokers, injects seeded faults, and compares the output with `replay`'s.

python -m tests.support.faults [COUNT [SEED]]

Each kind of fault comes once. More are drawn at random, up to COUNT in all, for as long as the run is young.
Then a model with continuous state goes through each fault of a worker, and so does a stream that is re-keyed.
"""

import itertools
import json
import random
import signal
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from pathlib import Path

from confluent_kafka import OFFSET_BEGINNING, TopicPartition

from tests.support.broker import ThreeBrokers, wait_for
from tests.support.deployment import DECISIONS, PATIENCE, Deployment, RekeyedDeployment, stream
from tests.support.gaussian_networks import random_network
from tests.support.gaussian_streams import CONTINUOUS_DECISIONS, continuous_stream
from tests.support.sabotage import STEPS

WORKER_FAULTS = ["kill a worker", "add a worker", "stop a worker", "freeze a worker"]
BROKER_FAULTS = ["freeze a broker", "kill a broker", "restart a broker"]
LONG_FAULTS = ["lose the majority", "kill every broker", "impose a quota"]
PARTITIONS = 4
_MOST_WORKERS = 3
_LAP_SECONDS = 3 * 3600
_RUN_SECONDS = 9 * 60
_DOWN_SECONDS = 15  # long enough for the cluster to give a broker up
_MAJORITY_SECONDS = 110  # longer than a worker waits for its group on a healthy cluster
_QUOTA_SECONDS = 40
_QUOTA_BYTES = 8192  # a second, on each broker; a fraction of what the stream needs
_PROMISED_SECONDS = 30  # for output to resume after a broker freezes


class Observer(threading.Thread):
    """Reads the committed output as a user would, and notes the longest that any partition has gone without."""

    def __init__(self, deployment):
        super().__init__(daemon=True)
        self.running = True
        self._consumer = deployment.broker.consumer()
        self._consumer.assign([TopicPartition(deployment.output, k, OFFSET_BEGINNING) for k in range(PARTITIONS)])
        self._logs = deployment.logs
        self._heard = dict.fromkeys(range(PARTITIONS), time.monotonic())
        self._written = dict.fromkeys(range(PARTITIONS), 0.0)
        self._longest = 0.0
        self._lock = threading.Lock()  # or a stall that has been taken could be written back

    def run(self):
        while self.running:
            for message in self._consumer.consume(10_000, 0.1):
                if not message.error():
                    now = time.monotonic()
                    with self._lock:
                        self._longest = max(self._longest, now - self._heard[message.partition()])
                    self._heard[message.partition()] = now
                    self._written[message.partition()] = message.timestamp()[1] / 1000
        self._consumer.close()

    def wait_for_output(self):
        """Until every partition has committed something that was written after this call."""
        since = time.time()
        wait_for(lambda: min(self._written.values()) > since, PATIENCE, self._logs)

    def take_stall(self):
        """The longest since the last call, in seconds."""
        self.wait_for_output()
        with self._lock:
            longest, self._longest = self._longest, 0.0
        return longest


class Harness:
    def __init__(self, deployment, seed, messages, in_company=False):
        """With `in_company`, no fault comes until at least two workers have partitions."""
        self._in_company = in_company
        self._deployment = deployment
        self._brokers = deployment.broker
        self._random = random.Random(seed)
        self._victims = itertools.cycle(self._brokers.nodes)  # in turn, so that each coordinator is hit
        self._messages = messages
        self._feeding = threading.Event()
        self.done = Counter()
        self.stalls = defaultdict(float)  # the longest after each kind of fault
        self.records = 0

    def run(self, faults):
        """Returns the number of posteriors."""
        self._brokers.create(self._deployment.input, PARTITIONS)
        # Small segments keep the cleaner busy, so that recovery meets compacted rows and emptied markers.
        cleaning = {"segment_ms": 2000, "min_cleanable_dirty_ratio": 0.01, "delete_retention_ms": 1000}
        self._brokers.create(self._deployment.changelog, PARTITIONS, cleanup_policy="compact", **cleaning)
        self._join().wait_until_ready()
        self._feeding.set()
        feeder = threading.Thread(target=self._feed)
        feeder.start()
        self._observer = Observer(self._deployment)
        self._observer.start()
        try:
            self._observer.take_stall()
            for fault in faults:
                time.sleep(self._random.uniform(0, 0.5))
                if self._in_company:
                    self._wait_for_company()
                self._suffer(fault)
                if fault in BROKER_FAULTS:
                    self._suffer("move the leaders")
        finally:
            self._observer.running = False
            self._feeding.clear()
            feeder.join()
        posteriors = self._deployment.assert_same_as_replay()
        self._alive()
        self.events = len(self._deployment.events())
        return posteriors

    def _wait_for_company(self):
        if len(self._alive()) < 2:
            self._join()
        wait_for(lambda: sum(bool(each.partitions()) for each in self._alive()) > 1, PATIENCE, self._deployment.logs)
        self._observer.take_stall()

    def _suffer(self, fault):
        self._inject(fault)
        if not self._alive():
            self._join()
        kind = "fail a step of the commit" if fault in STEPS else fault
        stall = self._observer.take_stall()
        self.done[kind] += 1
        self.stalls[kind] = max(self.stalls[kind], stall)
        print(f"{time.strftime('%X')} {fault}: output stalled for {stall:.1f} s", file=sys.stderr, flush=True)

    def _feed(self):
        """Each lap is the same stream, later, so histories go on for the whole run. It ends on a whole lap."""
        producer = self._brokers.producer()
        for lap, index in itertools.product(range(10_000), range(0, len(self._messages), 10)):
            if not index and not self._feeding.is_set():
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
        for worker in self._deployment.workers:
            assert worker.poll() in (None, 0, -signal.SIGKILL), worker.log[-3000:]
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
            self._fail_step(fault)
            return
        injections = {
            "kill a worker": self._kill_worker,
            "add a worker": self._add_worker,
            "stop a worker": lambda: self._busy_worker().stop(),
            "freeze a worker": self._freeze_worker,
            "freeze a broker": self._freeze_broker,
            "kill a broker": self._kill_broker,
            "restart a broker": self._restart_broker,
            "move the leaders": self._brokers.elect_preferred_leaders,
            "lose the majority": lambda: self._lose_brokers(2, _MAJORITY_SECONDS),
            "kill every broker": lambda: self._lose_brokers(3, 0),
            "impose a quota": self._impose_quota,
        }
        injections[fault]()

    def _fail_step(self, step):
        worker = self._busy_worker()
        worker.trigger.write_text(step)
        wait_for(lambda: not worker.trigger.exists(), PATIENCE, lambda: f"{step}\n{worker.log}")
        if step.startswith("die"):
            worker.wait(30)

    def _kill_worker(self):
        # Half the time any worker, so that some die while they start or recover.
        worker = self._random.choice(self._alive()) if self._random.random() < 0.5 else self._busy_worker()
        worker.kill()
        worker.wait()

    def _add_worker(self):
        if len(self._alive()) >= _MOST_WORKERS:
            self._busy_worker().stop()
        self._join()

    def _freeze_worker(self):
        sleeper = self._busy_worker()
        others = [worker for worker in self._alive() if worker is not sleeper] or [self._join()]
        sleeper.send_signal(signal.SIGSTOP)
        wait_for(
            lambda: sum(len(worker.partitions() or ()) for worker in others) == PARTITIONS,
            PATIENCE,
            self._deployment.logs,
        )
        time.sleep(0.3)
        sleeper.send_signal(signal.SIGCONT)

    def _freeze_broker(self):
        """Output must resume while it is frozen, and a worker must be able to start."""
        victim = next(self._victims)
        victim.signal(signal.SIGSTOP)
        try:
            time.sleep(_DOWN_SECONDS)
            self._observer.wait_for_output()
            self._add_worker()
            self._deployment.workers[-1].wait_until_ready()
        finally:
            victim.signal(signal.SIGCONT)
        self._brokers.wait_until_in_sync()

    def _kill_broker(self):
        victim = next(self._victims)
        victim.kill()
        time.sleep(_DOWN_SECONDS)
        self._observer.wait_for_output()
        self._brokers.start([victim])

    def _restart_broker(self):
        victim = next(self._victims)
        victim.stop()
        self._brokers.start([victim])

    def _lose_brokers(self, count, seconds):
        victims = list(itertools.islice(self._victims, count))
        for victim in victims:
            victim.kill()
        time.sleep(seconds)
        self._brokers.start(victims)

    def _impose_quota(self):
        self._brokers.limit_producers("streamdbn", _QUOTA_BYTES)
        time.sleep(_QUOTA_SECONDS)
        self._observer.wait_for_output()
        self._brokers.limit_producers("streamdbn", None)


def with_late_uploads(messages, seed, gateways=6):
    """Adds pumps that are cut off for a while, send live readings again, and then upload what was left out."""
    choose = random.Random(seed)
    placed = [(index / len(messages), message) for index, message in enumerate(messages)]
    for gateway in range(gateways):
        back = 10 + choose.randint(20, 100)
        upload = list(range(10, back))
        if gateway % 3 == 1:
            upload.reverse()
        elif gateway % 3 == 2:
            choose.shuffle(upload)
        minutes = [*range(10), *range(back, back + 8), *upload, *range(back + 8, 130)]
        for index, minute in enumerate(minutes):
            record = {"entity": f"g{gateway}", "time": 1_700_000_040 + 60 * minute, "temperature": choose.gauss(62, 5)}
            placed.append((index / len(minutes), (record["entity"].encode(), json.dumps(record).encode())))
    return [message for _, message in sorted(placed, key=lambda pair: pair[0])]


def run(directory, faults, seed, continuous=False, rekeyed=False):
    if continuous:
        spec = random_network(0, "switching")
        decisions = CONTINUOUS_DECISIONS
        messages = continuous_stream(spec, seed, 3000, 150)
    else:
        spec = None
        decisions = DECISIONS
        messages = with_late_uploads(stream(seed, 3000, 150), seed)
    # Otherwise a stall in the middle of an upload would publish what had come, which `replay` cannot know.
    decisions = decisions | {"publish": decisions.get("publish", {}) | {"wait": "1h"}}
    kind = RekeyedDeployment if rekeyed else Deployment
    with (
        ThreeBrokers(directory / "kafka") as brokers,
        kind(brokers, directory, spec, partitions=PARTITIONS, **decisions) as deployment,
    ):
        harness = Harness(deployment, seed, messages, in_company=rekeyed)
        return harness, harness.run(faults)


def schedule(count, seed):
    choose = random.Random(seed)
    deadline = time.monotonic() + _RUN_SECONDS
    each_kind = [*STEPS, *WORKER_FAULTS, *BROKER_FAULTS, *LONG_FAULTS, "freeze a broker"]
    choose.shuffle(each_kind)
    yield from each_kind
    weights = dict(zip([*WORKER_FAULTS, *BROKER_FAULTS], [14, 8, 6, 4, 2, 1, 1], strict=True)) | dict.fromkeys(STEPS, 1)
    for fault in choose.choices(list(weights), list(weights.values()), k=max(count - len(each_kind), 0)):
        if time.monotonic() > deadline:
            return
        yield fault


def main(count=200, seed=1):
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as directory:
        harness, posteriors = run(Path(directory), schedule(count, seed), seed)
    print(f"{harness.done.total()} faults with seed {seed} in {(time.monotonic() - began) / 60:.0f} minutes:\n")
    print("| Fault | Times | Longest stall, s |\n|---|---|---|")
    for kind, times in harness.done.most_common():
        print(f"| {kind} | {times} | {harness.stalls[kind]:.1f} |")
    print(
        f"\nThe majority was away for {_MAJORITY_SECONDS} s of its stall. {harness.records:,} records gave "
        f"{posteriors:,} posteriors and {harness.events:,} alert events. Each equals replay's."
    )
    if harness.stalls["freeze a broker"] > _PROMISED_SECONDS:
        sys.exit(f"A frozen broker stalled the output for more than {_PROMISED_SECONDS} s.")

    with tempfile.TemporaryDirectory() as directory:
        harness, posteriors = run(Path(directory), [*STEPS, *WORKER_FAULTS], seed, continuous=True)
    print(f"With continuous state, through {harness.done.total()} faults, {posteriors:,} posteriors equal replay's.")

    with tempfile.TemporaryDirectory() as directory:
        faults = [*WORKER_FAULTS, *STEPS, *BROKER_FAULTS]
        harness, posteriors = run(Path(directory), faults, seed, rekeyed=True)
    print(f"With re-keying, through {harness.done.total()} faults, {posteriors:,} posteriors equal replay's.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
