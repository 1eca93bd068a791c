"""From produce to a read_committed consumer, at a steady rate; and the CPU of a worker with nothing to do."""

import threading
import time

import msgspec
import numpy as np
from confluent_kafka import TopicPartition

import streamdbn
from benchmarks import programs
from streamdbn.simulation import Simulation
from tests.support.broker import wait_for

RATE, ENTITIES = 1000, 1000
_WARM_UP_SECONDS, _SECONDS, _IDLE_SECONDS = 30, 30, 10


def _produce(broker, topic, chunks, sent):
    producer, began = broker.producer(linger_ms=0), time.perf_counter()
    for chunk in chunks:
        for key, value in zip(chunk.keys, chunk.values, strict=True):
            time.sleep(max(began + len(sent) / RATE - time.perf_counter(), 0))
            sent[key, chunk.numbers[0]] = time.perf_counter()
            producer.produce(topic, value, key)
            producer.poll(0)
    producer.flush()


def _delays(broker, app, chunks):
    consumer, sent, delays = broker.consumer(fetch_wait_max_ms=500), {}, []
    consumer.assign([TopicPartition(f"{app}.out", number, -2) for number in range(programs.PARTITIONS)])
    feeder = threading.Thread(target=_produce, args=(broker, f"{app}.in", chunks, sent))
    feeder.start()
    while len(delays) < len(chunks) * ENTITIES:
        message = consumer.poll(60)
        delays.append(time.perf_counter() - sent[message.key(), msgspec.json.decode(message.value())["slice"]])
    feeder.join()
    consumer.close()
    return np.array(delays[_WARM_UP_SECONDS * RATE :]) * 1000


def measure(broker, directory, seed):
    found = {}
    # For its first minutes the broker's own JIT takes a core, so each program is also run after that.
    for number, program in enumerate([programs.STREAMDBN, programs.STREAMS] * 2):
        app, label = f"latency-{number}", program + ", on a broker just started" * (number < 2)
        broker.create(f"{app}.in", programs.PARTITIONS)
        config = streamdbn.load_config(programs.write_config(broker, directory, f"{app}.in", app))
        chunks = list(Simulation(config, ENTITIES, (_WARM_UP_SECONDS + _SECONDS) * RATE // ENTITIES, seed).chunks(1))
        with programs.running(program, broker, directory, f"{app}.in", app) as process:
            wait_for(process.is_serving, 200, process.log.read_text)
            p50, p99 = np.percentile(_delays(broker, app, chunks), [50, 99])
            time.sleep(2)
            before = process.cpu_seconds()
            time.sleep(_IDLE_SECONDS)
            found[label] = {"p50": p50, "p99": p99, "idle": (process.cpu_seconds() - before) / _IDLE_SECONDS}
        inputs = {chunks[0].keys[0]: [chunk.values[0] for chunk in chunks]}
        programs.check_output(broker, app, inputs, len(chunks) * ENTITIES)
        print(label, found[label], flush=True)
    return found
