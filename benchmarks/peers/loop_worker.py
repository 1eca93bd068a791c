"""A hand-written loop for the fleet model: confluent-kafka batches, numpy, msgspec, and a transaction every 100 ms.

For one worker only: it restores the whole changelog at start and cannot rebalance.
Arguments: brokers, input topic, output topic, app name. FLAT_MODEL names the flattened model.
"""

import gc
import os
import sys
import time
from collections import deque
from datetime import datetime
from functools import lru_cache
from itertools import chain, repeat
from operator import attrgetter

import msgspec
import numpy as np
from confluent_kafka import Consumer, Message, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from benchmarks.peers.flat import Flat

INTERVAL = 0.1
BATCH = 2500
PARTITIONS = 4
CAPACITY = 1 << 21
SENSORS = [f"y{number}" for number in range(8)]
Reading = msgspec.defstruct("Reading", [("time", datetime), *((name, float) for name in SENSORS)], gc=False)
Two = msgspec.defstruct("Two", ["s0", "s1"], gc=False)
Three = msgspec.defstruct("Three", ["s0", "s1", "s2"], gc=False)
Posterior = msgspec.defstruct("Posterior", ["duty", "bearing", "seal", "motor"], gc=False)
FIELDS = ["entity", "slice", "time", "posterior", "log_likelihood", ("model", str, "fleet@00000000")]
Output = msgspec.defstruct("Output", FIELDS, gc=False)
decode = msgspec.json.Decoder(Reading).decode
encode = msgspec.json.Encoder().encode


@lru_cache(4096)
def start_of(number):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(number * 60))


class Rows(dict):
    def __init__(self):
        self.names = []

    def __missing__(self, key):
        self[key] = len(self.names)
        self.names.append(key)
        return self[key]


class Fleet:
    """A row of state is 54 beliefs and the slice."""

    def __init__(self):
        self.model = Flat.load(os.environ["FLAT_MODEL"])
        self.rows = Rows()
        self.state = np.zeros((CAPACITY, 55))
        self.home = np.zeros(CAPACITY, np.int32)
        self.dirty = np.zeros(CAPACITY, bool)

    def absorb(self, batch):
        count = len(batch)
        keys = list(map(Message.key, batch))
        records = list(map(decode, map(Message.value, batch)))
        readings = np.fromiter(chain.from_iterable(map(attrgetter(*SENSORS), records)), float, count * 8)
        numbers = np.fromiter(map(datetime.timestamp, map(attrgetter("time"), records)), float, count) // 60
        rows = np.fromiter(map(self.rows.__getitem__, keys), np.intp, count)
        partitions = list(map(Message.partition, batch))
        self.home[rows] = partitions
        self.dirty[rows] = True
        beliefs, top = self.model.likelihood(readings.reshape(count, 8))
        likelihoods = (np.log(self.advance(rows, numbers, beliefs)) + top).tolist()
        p = (self.model.marginals.T @ beliefs.T).tolist()
        numbers = numbers.astype(np.int64).tolist()
        posteriors = map(Posterior, map(Two, *p[:2]), map(Three, *p[2:5]), map(Three, *p[5:8]), map(Three, *p[8:]))
        outputs = map(Output, map(bytes.decode, keys), numbers, map(start_of, numbers), posteriors, likelihoods)
        return map(encode, outputs), keys, partitions

    def advance(self, rows, numbers, weights):
        """A wave holds each entity's earliest waiting record. `weights` become the beliefs."""
        masses = np.empty(len(rows))
        waiting = np.arange(len(rows))
        transition = self.model.transition
        while len(waiting):
            wave, first = np.unique(rows[waiting], return_index=True)
            chosen = waiting[first]
            waiting = np.delete(waiting, first)
            old = self.state[wave]
            prior = old[:, :54] @ transition
            gap = np.where(old[:, 54] > 0, numbers[chosen] - old[:, 54], 0)
            prior[old[:, 54] == 0] = self.model.initial
            for step in range(1, int(gap.max())):
                prior[gap > step] = prior[gap > step] @ transition
            prior *= weights[chosen]
            total = prior @ np.ones(54)
            masses[chosen] = total
            prior /= total[:, None]
            self.state[wave, :54] = prior
            self.state[wave, 54] = numbers[chosen]
            weights[chosen] = prior
        return masses

    def restore(self, reader, changelog):
        reader.assign([TopicPartition(changelog, number, 0) for number in range(PARTITIONS)])
        left = PARTITIONS
        while left:
            for message in reader.consume(BATCH, 0.1):
                if message.error():
                    left -= 1
                else:
                    self.state[self.rows[message.key()]] = np.frombuffer(message.value())
        reader.close()

    def changes(self):
        changed = np.flatnonzero(self.dirty[: len(self.rows)])
        self.dirty[changed] = False
        values = self.state[changed].view("V440").ravel().tolist()
        return values, map(self.rows.names.__getitem__, changed.tolist()), self.home[changed].tolist()


def main(brokers, source, sink, name):
    base = {"bootstrap.servers": brokers, "enable.metrics.push": False}
    changelog = f"{name}-changelog"
    fleet = Fleet()
    admin = AdminClient(base)
    if changelog not in admin.list_topics().topics:
        admin.create_topics([NewTopic(changelog, PARTITIONS, config={"cleanup.policy": "compact"})])[changelog].result()
    tuning = {"linger.ms": 20, "queue.buffering.max.messages": 500_000, "delivery.report.only.error": True}
    producer = Producer(base | tuning | {"transactional.id": name})
    producer.init_transactions()
    for topic in (sink, changelog):
        producer.list_topics(topic)
    group = base | {
        "group.id": name,
        "enable.auto.commit": False,
        "auto.offset.reset": "earliest",
        "fetch.queue.backoff.ms": 10,
    }
    fleet.restore(Consumer(group | {"enable.partition.eof": True}), changelog)
    consumer = Consumer(group)
    consumer.subscribe([source])
    gc.disable()
    while True:
        if not (batch := consumer.consume(BATCH, 0.02)):
            continue
        producer.begin_transaction()
        due = time.monotonic() + INTERVAL
        while batch:
            deque(map(producer.produce, repeat(sink), *fleet.absorb(batch)), 0)
            batch = time.monotonic() < due and consumer.consume(BATCH, 0.02)
        deque(map(producer.produce, repeat(changelog), *fleet.changes()), 0)
        producer.send_offsets_to_transaction(
            consumer.position(consumer.assignment()), consumer.consumer_group_metadata()
        )
        producer.commit_transaction()


if __name__ == "__main__":
    main(*sys.argv[1:5])
