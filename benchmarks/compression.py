"""What each `kafka.compression` costs the worker and the broker on a backlog, and how much it saves."""

from typing import get_args

import psutil

from benchmarks import programs, throughput
from benchmarks.pages import table
from streamdbn.config.kafka import Compression
from tests.support.broker import wait_for

_ENTITIES = 10_000
_SLICES = 150


def _stored_bytes(broker, pattern):
    return sum(path.stat().st_size for path in (broker.directory / "data").glob(f"{pattern}/*.log"))


def _measure_one(broker, directory, app, codec, inputs):
    count = _ENTITIES * _SLICES
    sections = {"kafka": {"compression": codec}}
    with programs.running(programs.STREAMDBN, broker, directory, "backlog", app, **sections) as process:
        wait_for(process.has_started, 200, process.log.read_text)
        before = sum(psutil.Process(broker.pid).cpu_times()[:2])
        samples = throughput.drain(broker, process, app, count)
        broker_seconds = sum(psutil.Process(broker.pid).cpu_times()[:2]) - before
        wait_for(lambda: broker.committed(app, "backlog") == broker.offsets("backlog"), 60, "the last commit")
    programs.check_output(broker, app, inputs, count)
    return [
        f"`{codec}`",
        f"{throughput.rates(samples, count)['cpu_us']:.1f}",
        f"{1e6 * broker_seconds / count:.1f}",
        f"{_stored_bytes(broker, f'{app}.out-*') / count:.0f}",
        f"{_stored_bytes(broker, f'{app}-*') / count:.0f}",
    ]


def measure(broker, directory, seed):
    inputs = throughput.fill(broker, directory, "backlog", _ENTITIES, _SLICES, seed)
    _measure_one(broker, directory, "warming", "none", inputs)
    rows = [_measure_one(broker, directory, f"with{codec}", codec, inputs) for codec in get_args(Compression)]
    return table(["For each record", "Worker µs", "Broker µs", "Output bytes", "State bytes"], rows)
