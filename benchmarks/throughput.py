"""CPU per record and records a second on a backlog, exactly once on Apache Kafka, measured from outside."""

import time
from collections import defaultdict
from functools import partial

import numpy as np

import streamdbn
from benchmarks import programs, workloads
from streamdbn.cli.running import run_to_end
from streamdbn.simulation import Simulation
from streamdbn.worker.kafka.feeding import feeder
from tests.support.broker import wait_for

DECIDING = "streamdbn with one forecast and two alerts"
LAGGED = "streamdbn on 8 sensors that follow each other's last two slices, with surprise"


def fill(broker, directory, topic, entities, slices, seed, **sections):
    """Sends a simulated backlog, and returns the records of a few entities."""
    config = streamdbn.load_config(programs.write_config(broker, directory, topic, "feeder", **sections))
    simulation, kept = Simulation(config, entities, slices, seed), defaultdict(list)

    async def send_all():
        async with feeder(config) as send:
            for chunk in simulation.chunks():
                await send(chunk.keys, chunk.values)
                for index in sorted(
                    {start + k for start in range(0, len(chunk.keys), entities) for k in (0, entities // 2)}
                ):
                    kept[chunk.keys[index]].append(chunk.values[index])

    run_to_end(send_all())
    return kept


def drain(broker, process, app, count):
    """Samples (seconds, CPU seconds, records out, resident bytes) until all are out."""
    samples, deadline = [], time.monotonic() + 500
    while not samples or samples[-1][2] < count:
        assert time.monotonic() < deadline, process.log.read_text()
        time.sleep(0.1)
        samples.append(
            (time.monotonic(), process.cpu_seconds(), sum(broker.offsets(f"{app}.out")), process.memory_info().rss)
        )
    return np.array(samples)


def rates(samples, count, start=0.3, end=0.95):
    """Slopes, since output appears in bursts. The start is left out, so that the JVM has warmed up."""
    seconds, cpu, done, _ = samples[(samples[:, 2] > start * count) & (samples[:, 2] < end * count)].T
    return {"cpu_us": np.polyfit(done, cpu, 1)[0] * 1e6, "records_per_second": 1 / np.polyfit(done, seconds, 1)[0]}


def run_one(program, broker, directory, source, app, count, inputs, check=programs.check_output, **sections):
    with programs.running(program, broker, directory, source, app, **sections) as process:
        samples = drain(broker, process, app, count)
        wait_for(lambda: broker.committed(app, source) == broker.offsets(source), 60, "the last commit")
    check(broker, app, inputs, count)
    broker.admin.delete_topics([f"{app}.out"])[f"{app}.out"].result()
    return samples


def measure(broker, directory, seed, rounds=3, entities=10_000, slices=300):
    count, inputs = entities * slices, fill(broker, directory, "backlog", entities, slices, seed)
    found, contenders = (
        defaultdict(list),
        {each: (each, {}) for each in (programs.STREAMDBN, programs.STREAMS, programs.LOOP)},
    )
    contenders[DECIDING] = programs.STREAMDBN, workloads.DECIDING
    lagged = workloads.write_lagged(directory)
    lagged_inputs = fill(broker, directory, "lagged", entities, slices, seed, model=str(lagged))
    for attempt in range(rounds):
        for number, (label, (program, sections)) in enumerate(contenders.items()):
            app = f"rate-{attempt}-{number}"
            samples = run_one(program, broker, directory, "backlog", app, count, inputs, **sections)
            events = len(broker.read(f"{app}.alerts")) if sections else 0
            found[label].append(rates(samples, count) | {"events": events / count})
            print(label, found[label][-1], flush=True)
        check = partial(programs.check_lagged_output, lagged)
        app = f"rate-{attempt}-lagged"
        sections = {"model": str(lagged), "surprise": True}
        samples = run_one(programs.STREAMDBN, broker, directory, "lagged", app, count, lagged_inputs, check, **sections)
        found[LAGGED].append(rates(samples, count))
        print(LAGGED, found[LAGGED][-1], flush=True)
    return {
        program: {key: float(np.median([run[key] for run in runs])) for key in runs[0]}
        for program, runs in found.items()
    }
