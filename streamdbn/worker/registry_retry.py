"""Asks the schema registry off the event loop, and waits out one that is down, as the worker waits out a broker."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from streamdbn.codecs.questions import Unanswered, answered_from
from streamdbn.errors import RegistryError

log = logging.getLogger("streamdbn")

Result = TypeVar("Result")

_RETRY_SECONDS = 2


class RegistryRetry:
    """Owns the count of calls that the registry has failed, which makes the worker unready."""

    def __init__(self) -> None:
        self.waiting = 0

    async def call(self, attempt: Callable[[], Result]) -> Result:
        """`attempt` runs on the loop, and again once its questions are answered. So it must ask before it acts."""
        answers: dict[Any, Any] = {}
        while True:
            try:
                with answered_from(answers):
                    return attempt()
            except Unanswered as unanswered:
                questions = unanswered.questions
            for key, fetch in questions.items():
                answers[key] = await self._answer(fetch)

    async def _answer(self, fetch: Callable[[], Result]) -> Result:
        try:
            return await asyncio.to_thread(fetch)
        except RegistryError as error:
            cause = str(error)
        log.warning("%s Waiting for it.", cause)
        with self._counted_as_waiting():
            while True:
                await asyncio.sleep(_RETRY_SECONDS)
                try:
                    return await asyncio.to_thread(fetch)
                except RegistryError as error:
                    if str(error) != cause:
                        cause = str(error)
                        log.warning("%s Waiting for it.", cause)

    @contextlib.contextmanager
    def _counted_as_waiting(self) -> Iterator[None]:
        self.waiting += 1
        try:
            yield
        finally:
            self.waiting -= 1
