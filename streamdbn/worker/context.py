"""What every claimed partition of a worker shares."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from streamdbn.errors import RegistryError
from streamdbn.ingest.routing import Router
from streamdbn.operator.processor import Processor
from streamdbn.worker.kafka.cluster import Cluster
from streamdbn.worker.kafka.topics import Topic
from streamdbn.worker.manifest import Manifest
from streamdbn.worker.web.metrics import Metrics

if TYPE_CHECKING:
    from streamdbn.publish.avro_posteriors import AvroEncoder

log = logging.getLogger("streamdbn")

Result = TypeVar("Result")

_RETRY_SECONDS = 2


class RegistryRetry:
    """Waits out a schema registry that is down, as the worker waits out a broker."""

    def __init__(self) -> None:
        self.waiting = 0

    async def call(self, attempt: Callable[[], Result]) -> Result:
        said = False
        while True:
            try:
                return attempt()
            except RegistryError as error:
                if not said:
                    log.warning("%s Waiting for it.", error)
            said, self.waiting = True, self.waiting + 1
            try:
                await asyncio.sleep(_RETRY_SECONDS)
            finally:
                self.waiting -= 1


@dataclass
class Context:
    cluster: Cluster
    topics: dict[str, Topic]
    manifest: Manifest
    processor: Processor
    router: Router | None  # if the input is re-keyed
    avro: "AvroEncoder | None"  # if the output is Avro
    registry: RegistryRetry
    metrics: Metrics
