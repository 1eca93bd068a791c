"""`streamdbn simulate`"""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from streamdbn.cli.running import overridden, run_to_end
from streamdbn.cli.streams import progress, writing
from streamdbn.config import Config, load_config
from streamdbn.errors import ConfigError, counted
from streamdbn.files.suffixes import DECOMPRESSORS, format_of
from streamdbn.formats import Format
from streamdbn.simulation import Chunk, Simulation

log = logging.getLogger("streamdbn")


class Fleet(NamedTuple):
    entities: int
    slices: int
    seed: int
    missing: float


def simulate_fleet(
    path: Path, fleet: Fleet, output: Path | None, to_kafka: bool, brokers: str | None, truth: Path | None
) -> None:
    config = load_config(path)
    if to_kafka and output:
        raise ConfigError("--kafka and --output each say where the records go. Use one of them.")
    for each in filter(None, [output, truth]):
        if format_of(each) != Format.jsonl or each.suffix.lower() in DECOMPRESSORS:
            raise ConfigError(f"{each} names another format, but `simulate` writes JSON Lines. End the name in .jsonl.")
    chunks = _chunks(Simulation(config, *fleet), truth, [*config.files, *filter(None, [output])])
    if to_kafka:
        run_to_end(_send(overridden(config, brokers), chunks))
    else:
        with writing(output, config.files) as file:
            file.writelines(b"\n".join([*chunk.values, b""]) for chunk in chunks)
    log.info(
        "Simulated %s: %s for %s.",
        counted(fleet.entities * fleet.slices, "record"),
        counted(fleet.entities, "entity", "entities"),
        counted(fleet.slices, "slice"),
    )


def _chunks(simulation: Simulation, truth: Path | None, taken: list[Path]) -> Iterator[Chunk]:
    with (
        writing(truth, taken) if truth else contextlib.nullcontext() as file,
        progress("Simulating", len(simulation.numbers)) as advance,
    ):
        for chunk in simulation.chunks():
            if file:
                file.write(msgspec.json.Encoder().encode_lines(simulation.true_states(chunk)))
            yield chunk
            advance(chunk.numbers.stop - simulation.numbers.start)


async def _send(config: Config, chunks: Iterator[Chunk]) -> None:
    from streamdbn.worker.kafka.feeding import feeder

    async with feeder(config) as send:
        for chunk in chunks:
            await send(chunk.keys, chunk.values)
