"""From a config and a cluster to the context that partitions run in: the checks, the topics and the manifest."""

import asyncio
import contextlib
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from streamdbn.config import Config
from streamdbn.errors import ConfigError
from streamdbn.ingest.routing import Router
from streamdbn.operator.processor import Processor
from streamdbn.worker.changelog import MANIFEST
from streamdbn.worker.clock import Clock
from streamdbn.worker.context import Context
from streamdbn.worker.continuity import Continuation, Past, Remedy, continue_from, first_starts, new_manifest, read_past
from streamdbn.worker.kafka import topic_checks, topics
from streamdbn.worker.kafka.cluster import Cluster
from streamdbn.worker.kafka.rights import require_rights
from streamdbn.worker.kafka.topics import Topic, Topics
from streamdbn.worker.manifest import Manifest
from streamdbn.worker.placement import Placement
from streamdbn.worker.registry_retry import RegistryRetry
from streamdbn.worker.upstream import Upstream
from streamdbn.worker.warming import warm_up
from streamdbn.worker.web.metrics import Metrics

if TYPE_CHECKING:
    from streamdbn.publish.avro_posteriors import AvroEncoder


class Inspection(NamedTuple):
    past: Past
    continuation: Continuation
    processor: Processor

    @property
    def starts_afresh(self) -> bool:
        return self.continuation.generation > (self.past.manifest.generation if self.past.manifest else 0)


async def find_topics(admin: Any, config: Config) -> dict[str, Topic]:
    """Those of the app's topics that exist. Raises if this user lacks a right, or could not create the others."""
    await require_rights(admin, config)
    found = await topics.describe(admin, topics.names(config))
    await topics.check_creatable(admin, config, found)
    return topics.within_requests(found, config.require_kafka())


async def inspect(cluster: Cluster, admin: Any, config: Config, found: Topics, remedy: Remedy) -> Inspection:
    """Raises if the app cannot run on the topics that were `found`. It writes nothing, so `check` runs it too."""
    past = await checked_past(cluster, admin, config, found)
    continuation = await asyncio.to_thread(continue_from, past, config, found, remedy)
    if not (past.manifest or past.loss):
        continuation = continuation._replace(starts=await first_starts(cluster, found))
    return checked_continuation(config, found, past, continuation)


async def checked_past(cluster: Cluster, admin: Any, config: Config, found: Topics) -> Past:
    topic_checks.check_policies(found, cluster.settings)
    topic_checks.check_replication(found, cluster.settings)
    return await read_past(cluster, admin, config, found)


def checked_continuation(config: Config, found: Topics, past: Past, continuation: Continuation) -> Inspection:
    kafka = config.require_kafka()
    inspection = Inspection(past, continuation, Processor(continuation.compiled, mapped=not config.rekeyed))
    topic_checks.check_sizes(found, kafka, inspection.processor)
    if not inspection.starts_afresh:
        tracked = topics.tracked_topic(config)
        count = found[tracked].partitions if tracked in found else kafka.partitions
        topic_checks.check_changelog_width(found, kafka, tracked, count)
    return inspection


async def prepare(cluster: Cluster, config: Config, remedy: Remedy, metrics: Callable[[Processor], Metrics]) -> Context:
    """Nothing is written until the stored state has been accepted, and the manifest only once its topics exist."""
    kafka = cluster.settings
    async with cluster.admin() as admin:
        found = await find_topics(admin, config)
        inspection = await inspect(cluster, admin, config, found, remedy)
        found = await complete_topics(admin, config, found, inspection)
    past, continuation, processor = inspection
    await warm_up(processor)
    manifest = new_manifest(past, continuation, config, found)
    if not past.in_descriptor or manifest != past.manifest:
        await cluster.write(kafka.descriptor_topic, {MANIFEST: manifest.encode()})
    return await build_context(cluster, found, manifest, processor, metrics(processor), Clock())


async def build_context(
    cluster: Cluster, found: dict[str, Topic], manifest: Manifest, processor: Processor, metrics: Metrics, clock: Clock
) -> Context:
    config = processor.compiled.config
    registry = RegistryRetry()
    avro = await registry.call(lambda: _avro_encoder(config))
    router = placement = upstream = None
    if config.rekeyed:
        watches_silence = any(alert.after for alert in config.alerts.values())
        router = Router(config, notices=watches_silence)
        if watches_silence or config.publish.when == "slice":
            upstream = Upstream(clock)
    elif cluster.settings.check_keys and manifest.partitions > 1:
        check_topics = partial(topic_checks.check_unchanged, cluster, found, config)
        placement = Placement(config, cluster, manifest, registry, clock, check_topics)
        await placement.survey()
    return Context(cluster, found, manifest, processor, router, avro, registry, metrics, clock, placement, upstream)


async def complete_topics(admin: Any, config: Config, found: Topics, inspection: Inspection) -> dict[str, Topic]:
    kafka = config.require_kafka()
    tracked = topics.tracked_topic(config)
    complete = await topics.create_all(admin, config, found)
    count = complete[tracked].partitions
    for name in kafka.state_topics:
        if inspection.starts_afresh and complete[name].partitions < count:
            await topics.widen(admin, name, count)
            complete = await topics.create_all(admin, config, complete)
    topic_checks.check_changelog_width(complete, kafka, tracked, count)
    topic_checks.check_policies(complete, kafka)
    topic_checks.check_sizes(topics.within_requests(complete, kafka), kafka, inspection.processor)
    if inspection.past.manifest and not config.alerts:
        # Alerts that an earlier config left firing are resolved there. An app that never had any may have no access.
        with contextlib.suppress(ConfigError):
            complete |= await topics.describe(admin, [kafka.alerts_topic])
    return topics.within_requests(complete, kafka)


def _avro_encoder(config: Config) -> "AvroEncoder | None":
    if not (config.avro and config.avro.output):
        return None
    from streamdbn.publish.avro_posteriors import AvroEncoder

    return AvroEncoder(config)
