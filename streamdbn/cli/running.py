"""`streamdbn run`"""

import asyncio
import dataclasses
import logging
import signal
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from streamdbn.config import Config, broker_addresses
from streamdbn.errors import ConfigError

log = logging.getLogger("streamdbn")

Result = TypeVar("Result")


def overridden(config: Config, brokers: str | None, http_port: int | None = None) -> Config:
    kafka = config.require_kafka()
    if brokers:
        try:
            kafka = kafka.model_copy(update={"brokers": broker_addresses([brokers])})
        except ValueError as error:
            raise ConfigError(f"--brokers: {error}") from None
    http = config.http if http_port is None else config.http.model_copy(update={"port": http_port})
    return dataclasses.replace(config, kafka=kafka, http=http)


def run_to_end(main: Coroutine[Any, Any, Result]) -> Result:
    """Unlike asyncio.run, this does not wait for Faust's leftover tasks, some of which ignore being cancelled."""
    import uvloop

    loop = uvloop.new_event_loop()
    asyncio.set_event_loop(loop)
    return loop.run_until_complete(main)


def stop_on_signals() -> asyncio.Event:
    """An event that SIGTERM or SIGINT sets."""
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    return stopping


def run_until_stopped(service: Callable[[asyncio.Event], Awaitable[None]]) -> None:
    """`service` is given an event that SIGTERM or SIGINT sets."""

    async def main() -> None:
        await service(stop_on_signals())
        log.info("Stopped.")

    run_to_end(main())


def run_worker(config: Config, afresh: bool, rebuild: bool = False) -> None:
    if afresh and rebuild:
        raise ConfigError("--afresh drops the stored beliefs, and --rebuild works them out again. Give one of them.")

    async def work(stopping: asyncio.Event) -> None:
        from streamdbn.worker.continuity import Remedy
        from streamdbn.worker.service import Worker

        remedy = Remedy.AFRESH if afresh else Remedy.REFUSE
        await Worker(config, Remedy.REBUILD if rebuild else remedy).run(stopping)

    run_until_stopped(work)
