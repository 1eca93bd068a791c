"""Waits out a schema registry that is down, as the worker waits out a broker."""

import asyncio
import logging
from collections.abc import Callable
from typing import TypeVar

from streamdbn.errors import RegistryError

log = logging.getLogger("streamdbn")

Result = TypeVar("Result")

_RETRY_SECONDS = 2


class RegistryRetry:
    def __init__(self) -> None:
        self.waiting = 0  # calls that are being retried

    async def call(self, attempt: Callable[[], Result]) -> Result:
        said = False
        while True:
            try:
                return attempt()
            except RegistryError as error:
                if not said:
                    log.warning("%s Waiting for it.", error)
            said = True
            self.waiting += 1
            try:
                await asyncio.sleep(_RETRY_SECONDS)
            finally:
                self.waiting -= 1
