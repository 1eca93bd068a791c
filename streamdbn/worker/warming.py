"""Loads a worker's machine code before the first record, so that no record waits for it."""

import asyncio
import pickle
import sys

from streamdbn.collector import collect_rarely
from streamdbn.native.jit import announce_compiling, would_be_saved
from streamdbn.operator.processor import Processor
from streamdbn.tracking.compiled import CompiledModel
from streamdbn.tracking.waves import track
from streamdbn.worker import changelog
from streamdbn.worker.kafka import outbox
from streamdbn.worker.kafka.partitioners import Partitioner, partitions_of
from streamdbn.worker.rekeying import merging


async def warm_up(processor: Processor) -> None:
    """A process that compiles keeps most of a gigabyte for good, so another compiles, and this one reads its cache."""
    if would_be_saved(track):
        announce_compiling()
        compiler = await asyncio.create_subprocess_exec(
            sys.executable, "-P", "-m", __name__, stdin=asyncio.subprocess.PIPE, stderr=asyncio.subprocess.DEVNULL
        )
        try:
            await compiler.communicate(pickle.dumps(processor.compiled.config))
        except asyncio.CancelledError:
            compiler.kill()
            raise
    await asyncio.to_thread(_load_or_compile, processor)


def _load_or_compile(processor: Processor) -> None:
    processor.warm_up()
    outbox.warm_up()
    changelog.warm_up()
    if processor.compiled.config.rekeyed:
        merging.warm_up()
    partitions_of([b"trial"], Partitioner.MURMUR2, 1)


if __name__ == "__main__":
    collect_rarely()
    config = pickle.load(sys.stdin.buffer)  # noqa: S301 - from the worker that started this process
    _load_or_compile(Processor(CompiledModel(config), mapped=False))
