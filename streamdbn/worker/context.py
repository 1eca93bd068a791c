"""What every claimed partition of a worker shares."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from streamdbn.ingest.routing import Router
from streamdbn.operator.processor import Processor
from streamdbn.worker.allowance import Allowance
from streamdbn.worker.clock import Clock
from streamdbn.worker.kafka.cluster import Cluster
from streamdbn.worker.kafka.topics import Topic
from streamdbn.worker.manifest import Manifest
from streamdbn.worker.pacing import Pacer
from streamdbn.worker.placement import Placement
from streamdbn.worker.registry_retry import RegistryRetry
from streamdbn.worker.upstream import Upstream
from streamdbn.worker.web.metrics import Metrics

if TYPE_CHECKING:
    from streamdbn.publish.avro_posteriors import AvroEncoder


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
    clock: Clock
    placement: Placement | None  # if the producers choose the partitions
    upstream: Upstream | None  # if the input is re-keyed, and anything depends on time passing
    allowance: Allowance = field(default_factory=Allowance)

    @cached_property
    def pacer(self) -> Pacer:
        return Pacer(self.processor.compiled)
