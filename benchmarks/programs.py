"""Starts streamdbn's worker or a peer on a broker, and checks what it published."""

import contextlib
import json
import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import msgspec
import numpy as np
import psutil

from benchmarks import workloads
from benchmarks.peers.flat import Flat
from tests.support.broker import fetch_jars, free_port

STREAMDBN, STREAMS, LOOP = "streamdbn", "Kafka Streams", "hand-written loop"
PARTITIONS = 4
_STREAMS = Path(__file__).parent / "peers/streams"


def write_config(broker, directory, source, app, **sections):
    kafka = {"brokers": broker.address, "app": app, "input": source, "output": f"{app}.out"}
    settings = {"model": str(workloads.model_path("fleet")), "time": {"slice": "1m"}, **sections}
    settings["kafka"] = kafka | sections.get("kafka", {})
    path = directory / f"{app}.json"
    path.write_text(json.dumps(settings))
    return path


def _command(program, broker, directory, source, app, port, sections):
    if program == STREAMDBN:
        config = write_config(broker, directory, source, app, **sections)
        return [sys.executable, "-m", "streamdbn", "run", config, "--http-port", str(port)]
    arguments = [broker.address, source, f"{app}.out", app]
    if program == LOOP:
        return [sys.executable, "-m", "benchmarks.peers.loop_worker", *arguments]
    classes = f"{fetch_jars(_STREAMS / 'pom.xml')}/*:{directory}"
    if not (directory / "Fleet.class").exists():
        subprocess.run(["javac", "-cp", classes, "-d", directory, _STREAMS / "Fleet.java"], check=True)
    return ["java", "-XX:+UseParallelGC", "-Xms1g", "-Xmx2g", "-cp", classes, "Fleet", *arguments]


class Running(psutil.Popen):
    def cpu_seconds(self):
        assert self.poll() is None, self.log.read_text()
        times = self.cpu_times()
        return times.user + times.system

    def has_started(self):
        """Whether the program is loaded, and about to join its group."""
        return any(word in self.log.read_text() for word in ("INFO Running", "REBALANCING"))

    def is_serving(self, partitions=PARTITIONS):
        log = self.log.read_text()
        return "RUNNING" in log or log.count(" entities, from offset") >= partitions


@contextlib.contextmanager
def running(program, broker, directory, source, app, **sections):
    if not broker.partitions(f"{app}.out"):
        broker.create(f"{app}.out", PARTITIONS)
    flat, port, log = workloads.write_flat("fleet", directory), free_port(), directory / f"{app}.log"
    environment = os.environ | {
        "FLAT_MODEL": str(flat),
        "STORE": "uncached",
        "OPENBLAS_NUM_THREADS": "1",
        "PYTHONPATH": str(workloads.ROOT),
    }
    with log.open("wb") as file:
        command = _command(program, broker, directory, source, app, port, sections)
        process = Running(command, cwd=directory, env=environment, stdout=file, stderr=file)
    process.log = log
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def _published(broker, app, inputs, count):
    """There must be one committed posterior for each record. Returns those of the entities in `inputs`."""
    published = defaultdict(list)
    seen = 0
    for message in broker.stream(f"{app}.out"):
        seen += 1
        if message.key() in inputs:
            published[message.key()].append(msgspec.json.decode(message.value()))
    assert seen == count, f"{app} published {seen} posteriors for {count} records"
    return published


def check_lagged_output(model, broker, app, inputs, count):
    """For the file that `workloads.write_lagged` wrote, with surprise."""
    published = _published(broker, app, inputs, count)
    for key, values in inputs.items():
        found = [[record["log_likelihood"], record["surprise"]["overall"]] for record in published[key]]
        exact = workloads.regression_scores(json.loads(model.read_text()), list(map(msgspec.json.decode, values)))
        assert np.allclose(found, exact, rtol=1e-9, atol=1e-9), f"{app} is wrong on {key}"


def check_output(broker, app, inputs, count):
    """There is one committed posterior for each record, and those of the entities in `inputs` are exact."""
    flat = Flat(workloads.flat_lists("fleet"))
    published = _published(broker, app, inputs, count)
    for key, values in inputs.items():
        found = [[p for name in flat.hidden for p in record["posterior"][name].values()] for record in published[key]]
        sequence = np.array([[msgspec.json.decode(value)[name] for name in flat.sensors] for value in values])
        assert np.abs(found - workloads.exact_marginals(flat, sequence)).max() < 1e-9, f"{app} is wrong on {key}"
