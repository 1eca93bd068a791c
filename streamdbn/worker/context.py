"""What every claimed partition of a worker shares."""

from dataclasses import dataclass

from streamdbn.records.processor import Processor
from streamdbn.records.routing import Router
from streamdbn.worker.cluster import Cluster
from streamdbn.worker.manifest import Manifest
from streamdbn.worker.metrics import Metrics
from streamdbn.worker.topics import Topic


@dataclass
class Context:
    cluster: Cluster
    topics: dict[str, Topic]
    manifest: Manifest
    processor: Processor
    router: Router | None  # if the input is re-keyed
    metrics: Metrics
