"""A worker that has caught up, at steady rates: its CPU, the broker's, the latency and the state that it writes."""

import time
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import psutil
from confluent_kafka import OFFSET_BEGINNING, TopicPartition

import streamdbn
from benchmarks import programs
from benchmarks.pages import table
from streamdbn.simulation import Simulation
from streamdbn.worker.kafka.partitioners import Partitioner, partitions_of
from tests.support.broker import Broker, wait_for

ENTITIES = 10_000
RATES = (50_000, 10_000, 1000, 100)  # the highest first, which finishes warming up both JVMs
PARTITIONS = (4, 32)
_WARM_UP_RATE = 20_000
_WARM_UP_SECONDS = 20
_SETTLE_SECONDS = 3
_SECONDS = 12
_TICK_SECONDS = 0.001
_DRAIN_SECONDS = 120
# The cleaner would take away the state's bytes while they are being counted.
_NO_CLEANING = {"log.cleaner.backoff.ms": 3_600_000}


class Figures(NamedTuple):
    worker_cpu: float  # as a share of one core
    broker_cpu: float  # with serving the load and its reader
    p50: float  # in milliseconds
    p99: float
    state_bytes: float  # for each record


class Load:
    """Owns a stream's records, and when each was sent and its posterior read. One thread does both, for lack of cores.

    Each record has one posterior, in the same partition and order, so counting them tells which is whose.
    """

    def __init__(self, broker, app, partitions, keys, values):
        self.sent = 0
        self._broker = broker
        self._topic = f"{app}.in"
        self._keys = keys
        self._values = values
        homes = partitions_of(keys, Partitioner.MURMUR2, partitions)
        self._homes = homes.tolist()
        self._unanswered = [iter(np.flatnonzero(homes == number).tolist()) for number in range(partitions)]
        self._answered = 0
        self._sent_at = np.zeros(len(keys))
        self._read_at = np.zeros(len(keys))
        self._producers = {linger: broker.producer(linger_ms=linger) for linger in (0, 5)}
        self._consumer = broker.consumer(fetch_wait_max_ms=500)
        self._consumer.assign([TopicPartition(f"{app}.out", number, OFFSET_BEGINNING) for number in range(partitions)])

    def send(self, rate, seconds):
        """Gives the indices of the records. Where there are enough to batch, they wait for the clients' usual 5 ms."""
        producer = self._producers[5 if rate > 1000 else 0]
        first = self.sent
        last = first + rate * seconds
        began = time.perf_counter()
        while self.sent < last:
            now = time.perf_counter()
            due = min(first + int((now - began) * rate), last)
            for index in range(self.sent, due):
                producer.produce(self._topic, self._values[index], self._keys[index], self._homes[index])
            self._sent_at[self.sent : due] = now
            self.sent = due
            producer.poll(0)
            self._read()
        return slice(first, last)

    def drain(self):
        deadline = time.monotonic() + _DRAIN_SECONDS
        while self._answered < self.sent:
            assert time.monotonic() < deadline, f"{self.sent - self._answered:,} records have no posterior"
            self._read()

    def milliseconds(self, records):
        return (self._read_at[records] - self._sent_at[records]) * 1000

    def close(self):
        self._consumer.close()

    def _read(self):
        time.sleep(_TICK_SECONDS)
        records = [next(self._unanswered[message.partition()]) for message in self._consumer.consume(10_000, 0)]
        self._read_at[records] = time.perf_counter()
        self._answered += len(records)


def _cpu_seconds(process):
    times = process.cpu_times()
    return times.user + times.system


def _state_bytes(broker, app):
    """Of the app's own topics, whose names go on with a dash."""
    return sum(path.stat().st_size for path in (broker.directory / "data").glob(f"{app}-*/*.log"))


def _measure_rate(broker, app, process, load, rate):
    processes = [process, psutil.Process(broker.pid)]
    stored = _state_bytes(broker, app)
    first = load.sent
    load.send(rate, _SETTLE_SECONDS)
    began = time.monotonic()
    before = np.array(list(map(_cpu_seconds, processes)))
    records = load.send(rate, _SECONDS)
    shares = (np.array(list(map(_cpu_seconds, processes))) - before) / (time.monotonic() - began)
    load.drain()
    state_bytes = (_state_bytes(broker, app) - stored) / (load.sent - first)
    return Figures(*shares.tolist(), *np.percentile(load.milliseconds(records), [50, 99]).tolist(), state_bytes)


def measure_program(broker, directory, program, app, partitions, stream, rates=RATES, **sections):
    """Gives the figures for each rate. `stream` is the keys and values."""
    keys, values = stream
    for topic in ("in", "out"):
        broker.create(f"{app}.{topic}", partitions)
    load = Load(broker, app, partitions, keys, values)
    found = {}
    with programs.running(program, broker, directory, f"{app}.in", app, **sections) as process:
        wait_for(lambda: process.is_serving(partitions), 200, process.log.read_text)
        load.send(_WARM_UP_RATE, _WARM_UP_SECONDS)
        load.drain()
        for rate in rates:
            found[rate] = _measure_rate(broker, app, process, load, rate)
            print(program, partitions, rate, found[rate], flush=True)
    load.close()
    programs.check_output(broker, app, {keys[0]: values[: load.sent : ENTITIES]}, load.sent)
    return found


def simulate(broker, directory, seed, rates=RATES):
    """The keys and values of as many records as one program is sent."""
    config = streamdbn.load_config(programs.write_config(broker, directory, "steady.in", "steady"))
    records = _WARM_UP_RATE * _WARM_UP_SECONDS + sum(rates) * (_SETTLE_SECONDS + _SECONDS)
    chunks = list(Simulation(config, ENTITIES, records // ENTITIES + 1, seed).chunks())
    return [key for chunk in chunks for key in chunk.keys], [value for chunk in chunks for value in chunk.values]


def measure(directory, seed):
    """As a table. Kafka Streams goes first on each count of partitions, and a run before both warms the broker up."""
    found = defaultdict(dict)
    with Broker(directory / "kafka", settings=_NO_CLEANING) as broker:
        stream = simulate(broker, directory, seed)
        measure_program(broker, directory, programs.STREAMDBN, "warming", min(PARTITIONS), stream, rates=[1000])
        for partitions in PARTITIONS:
            for number, program in enumerate([programs.STREAMS, programs.STREAMDBN]):
                app = f"steady{partitions}x{number}"
                for rate, figures in measure_program(broker, directory, program, app, partitions, stream).items():
                    found[rate, partitions][program] = figures
    rows = [
        [
            f"{rate:,} a second, {partitions} partitions: {program}",
            f"{each.worker_cpu:.2f}",
            f"{each.broker_cpu:.2f}",
            f"{each.p50:,.0f} / {each.p99:,.0f}",
            f"{each.state_bytes:,.0f}",
        ]
        for (rate, partitions), by_program in sorted(found.items())
        for program, each in by_program.items()
    ]
    return table(["Caught up", "Worker, share of a core", "Broker", "p50 / p99 ms", "State bytes a record"], rows)
