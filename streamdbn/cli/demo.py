"""`streamdbn demo`"""

import asyncio
import contextlib
import dataclasses
import logging
import secrets
import sys
from collections.abc import Iterator
from importlib.resources import files
from itertools import chain
from pathlib import Path

import msgspec
from aiokafka import TopicPartition
from rich.console import Console
from rich.live import Live

from streamdbn.cli.demo_board import Board
from streamdbn.cli.running import run_to_end, stop_on_signals
from streamdbn.config import Config, Http, Kafka, load_config
from streamdbn.documents import validate
from streamdbn.errors import BrokerError, ConfigError
from streamdbn.simulation import Simulation
from streamdbn.worker.kafka.cluster import Cluster
from streamdbn.worker.kafka.feeding import feeder
from streamdbn.worker.kafka.spans import records_in
from streamdbn.worker.service import Worker

_SLICE_SECONDS = 0.1
_PATIENCE_SECONDS = 60


def run_demo(brokers: str | None, entities: int, slices: int, seed: int) -> None:
    console = Console(highlight=False)
    name = f"pump-demo-{secrets.token_hex(3)}"
    with _embedded_broker() if brokers is None else contextlib.nullcontext(brokers) as address:
        settings = {"brokers": address, "app": name, "input": f"{name}.evidence", "output": f"{name}.posteriors"}
        config = dataclasses.replace(load_config(_example()), kafka=validate(Kafka, settings, ConfigError), http=Http())
        console.print(
            "Starting a worker on "
            f"{'an embedded broker' if brokers is None else f'{brokers}, with the topics {name}*'}.",
            markup=False,
        )
        simulation = Simulation(config, entities, slices, seed)
        board = Board(simulation)
        run_to_end(_run(config, simulation, board, console))


def _example() -> Path:
    """A wheel carries a copy of config/."""
    package = Path(str(files("streamdbn")))
    return next(path for path in (package / "examples/pump.yaml", package.parent / "config/pump.yaml") if path.exists())


@contextlib.contextmanager
def _embedded_broker() -> Iterator[str]:
    """librdkafka's mock cluster, which listens on loopback for as long as this client lives."""
    from confluent_kafka import Producer

    client = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    (broker,) = client.list_topics(timeout=10).brokers.values()
    yield f"{broker.host}:{broker.port}"


async def _run(config: Config, simulation: Simulation, board: Board, console: Console) -> None:
    await Cluster(config).require_up()
    worker = Worker(config)
    stopping = stop_on_signals()
    show = asyncio.create_task(_show(config, worker, simulation, board, console))
    show.add_done_callback(lambda _: stopping.set())
    try:
        await worker.run(stopping)
    finally:
        show.cancel()
        await asyncio.wait([show])
    if not show.cancelled():
        show.result()


async def _show(config: Config, worker: Worker, simulation: Simulation, board: Board, console: Console) -> None:
    try:
        while not worker.ready:
            await asyncio.sleep(0.05)
        logging.getLogger("streamdbn").setLevel(logging.ERROR)
        console.print(f"The fleet page is at {worker.server.address}/\n", markup=False, soft_wrap=True)
        await _play(config, simulation, board, console)
    finally:
        console.print("\n" + board.verdict(), soft_wrap=True)
    if sys.stdout.isatty():
        console.print(f"The page stays at {worker.server.address}/ until you press Ctrl-C.", markup=False)
        await asyncio.Event().wait()


async def _play(config: Config, simulation: Simulation, board: Board, console: Console) -> None:
    with Live(get_renderable=board.table, console=console, auto_refresh=False) as live:
        reader = asyncio.create_task(_read_output(config, board))
        try:
            async with feeder(config) as send:
                for chunk in simulation.chunks(slices_at_once=1):
                    board.sent(chunk)
                    await asyncio.gather(send(chunk.keys, chunk.values), asyncio.sleep(_SLICE_SECONDS))
                    live.refresh()
            await asyncio.wait_for(reader, _PATIENCE_SECONDS)
        except TimeoutError:
            raise BrokerError("The worker's posteriors did not all arrive. Check the broker's log.") from None
        finally:
            reader.cancel()


async def _read_output(config: Config, board: Board) -> None:
    cluster = Cluster(config)
    kafka = cluster.settings
    takers = {kafka.output: board.received, kafka.alerts_topic: board.alerted}
    async with cluster.reader() as reader:
        reader.assign([TopicPartition(topic, number) for topic in takers for number in range(kafka.partitions)])
        # An alert is committed with its posterior, but may come in a later fetch.
        while (fetched := await reader.getmany(timeout_ms=500)) or not board.complete:
            for partition, (span,) in fetched.items():
                for record in chain.from_iterable(records_in(span)):
                    takers[partition.topic](msgspec.json.decode(record.value))
