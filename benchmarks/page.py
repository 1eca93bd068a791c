"""How long the page's requests take on a worker with 100,000 entities that is taking records."""

import http.client
import json
import subprocess
import sys
import time

import numpy as np

import streamdbn
from benchmarks import programs, throughput, workloads
from streamdbn.simulation import Simulation
from tests.support.broker import wait_for

ENTITIES = 100_000
SLICES = 10
RATE = 5_000
REQUESTS = 100
_SECTIONS = {
    "forecasts": {"soon": {"variable": "bearing", "reaches": "s2", "within": 1}},
    "alerts": {"failing": {"when": "soon", "raise": 0.99, "clear": 0.3}, "worn": {"when": "seal=s2", "raise": 0.95}},
}


def _get(port, path):
    """The answer, and the milliseconds that it took."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    began = time.perf_counter()
    connection.request("GET", path)
    response = connection.getresponse()
    body = response.read()
    elapsed = time.perf_counter() - began
    connection.close()
    assert response.status == 200, body
    return json.loads(body), 1000 * elapsed


def _time(port, paths, is_right):
    times = []
    for path in paths:
        answer, elapsed = _get(port, path)
        assert is_right(path, answer), path
        times.append(elapsed)
        time.sleep(0.03)
    return f"{np.median(times):.1f} ms, p95 {np.percentile(times, 95):.1f} ms"


def _is_ranked(path, answer):
    values = [row["value"] for row in answer["rows"]]
    return answer["entities"] == ENTITIES and len(values) == 25 and values == sorted(values, reverse=True)


def _is_named(path, answer):
    return path.endswith(answer["entity"])


def _time_all(port, names):
    requests = {
        "The fleet's ranking": (["/fleet"] * REQUESTS, _is_ranked),
        "The ranking, with a search by name": (["/fleet?search=123"] * REQUESTS, _is_ranked),
        "One entity's view": ([f"/fleet/entity?name={name}" for name in names], _is_named),
        "`GET /entities/NAME`": ([f"/entities/{name}" for name in names], _is_named),
    }
    return [(what, _time(port, *how)) for what, how in requests.items()]


def _feed(address, topic, config, seed):
    """Later slices of the same fleet at a steady rate, in a process of its own so that it delays no request."""
    from confluent_kafka import Producer

    producer = Producer({"bootstrap.servers": address, "partitioner": "murmur2_random"})
    simulation = Simulation(streamdbn.load_config(config), ENTITIES, SLICES, int(seed))
    simulation.numbers = range(simulation.numbers.stop, simulation.numbers.stop + SLICES)
    for chunk in simulation.chunks(1):
        began = time.perf_counter()
        for count, (key, value) in enumerate(zip(chunk.keys, chunk.values, strict=True)):
            if count % 50 == 0:
                time.sleep(max(began + count / RATE - time.perf_counter(), 0))
            producer.produce(topic, value, key)
            producer.poll(0)


def measure(broker, directory, seed):
    """Rows of (what, its median and 95th percentile)."""
    app = "page"
    source = "page.in"
    throughput.fill(broker, directory, source, ENTITIES, SLICES, seed)
    names = [f"fleet-{number:06}" for number in np.random.default_rng(seed).integers(1, ENTITIES, REQUESTS)]
    with programs.running(programs.STREAMDBN, broker, directory, source, app, **_SECTIONS) as process:
        port = int(process.args[-1])
        wait_for(lambda: broker.committed(app, source) == broker.offsets(source), 300, process.log.read_text)
        arguments = [broker.address, source, directory / f"{app}.json", str(seed)]
        feeder = subprocess.Popen([sys.executable, "-m", "benchmarks.page", *arguments], cwd=workloads.ROOT)
        try:
            wait_for(lambda: sum(broker.committed(app, source)) > ENTITIES * SLICES, 60, "the steady feed")
            rows = _time_all(port, names)
            assert feeder.poll() is None, "The feed ended before the requests did"
        finally:
            feeder.kill()
            feeder.wait()
    return rows


if __name__ == "__main__":
    _feed(*sys.argv[1:])
