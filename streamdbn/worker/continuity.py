"""Whether an app can go on from what it has stored. `run` and `check` both ask here, and nothing is written."""

import logging
from collections.abc import Mapping
from datetime import UTC, datetime
from enum import Enum, auto
from typing import Any, NamedTuple

from aiokafka import TopicPartition

from streamdbn.config import Config, Kafka
from streamdbn.errors import BrokerError, ConfigError, StateError, listed
from streamdbn.tracking.compiled import CompiledModel
from streamdbn.tracking.stored.descriptor import IncompatibleStateError
from streamdbn.worker.changelog import read_changelog
from streamdbn.worker.kafka import topics
from streamdbn.worker.kafka.cluster import Cluster
from streamdbn.worker.kafka.topics import Topics
from streamdbn.worker.manifest import Manifest, decode_manifest

log = logging.getLogger("streamdbn")


class Remedy(Enum):
    """What to do if the stored state cannot be kept."""

    REFUSE = auto()
    AFRESH = auto()
    REBUILD = auto()


class Past(NamedTuple):
    """What the cluster shows of an app's earlier runs."""

    manifest: Manifest | None
    in_descriptor: bool  # False if the manifest had to be taken from the changelog
    loss: str | None = None  # how the changelog shows that it has lost state
    group_offsets: Mapping[TopicPartition, int] = {}  # known only with a loss


class Continuation(NamedTuple):
    compiled: CompiledModel
    generation: int
    starts: Mapping[TopicPartition, int]
    rebuilds: int = 0


async def read_past(cluster: Cluster, admin: Any, config: Config, found: Topics) -> Past:
    """Call before any topic is created, which could hide that it had been deleted."""
    kafka = cluster.settings
    manifest = await _newest_manifest(cluster, found, kafka.descriptor_topic)
    in_descriptor = manifest is not None
    manifest = manifest or await _newest_manifest(cluster, found, kafka.changelog)
    published = any(held.stop for held in (await _bounds(cluster, found, kafka.output)).values())
    if not (manifest or published):
        return Past(None, in_descriptor)
    # The offsets come first: a transaction that commits meanwhile must not show in them alone.
    offsets = await cluster.group_offsets(admin)
    changelog = await _bounds(cluster, found, kafka.changelog)
    tracked = manifest.input if manifest else topics.tracked_topic(config)
    starts = manifest.starts if manifest else {}
    has_read = [each.partition for each in offsets if each.topic == tracked and offsets[each] > starts.get(each, 0)]
    emptied = [number for number in has_read if not changelog.get(TopicPartition(kafka.changelog, number))]
    deleted = _deleted_state_topic(kafka, manifest, found) if manifest else None
    if deleted and (has_read or published):
        loss = f"the topic {deleted} has been deleted"
    elif emptied:
        loss = (
            f"the group {kafka.app} has read {tracked}, but {kafka.changelog} holds nothing for partition "
            f"{listed(sorted(emptied))}"
        )
    else:
        return Past(manifest, in_descriptor)
    return Past(manifest, in_descriptor, loss, offsets)


def continue_from(past: Past, config: Config, found: Topics, remedy: Remedy) -> Continuation:
    """The remedy takes effect only where the state cannot be kept, so a flag left in a start script does no harm."""
    stored = past.manifest
    try:
        refuse_loss(past)
        if stored is None:
            return Continuation(CompiledModel(config), 0, {})
        _refuse_other_input(stored, config, found)
        if stored.backfilling:
            raise _UnfinishedBackfillError
        return _with_new_model(stored, config, rebuild=remedy is Remedy.REBUILD)
    except (
        IncompatibleStateError,
        _OtherInputError,
        _LostStateError,
        _RemadeInputError,
        _UnfinishedBackfillError,
    ) as error:
        if remedy is not Remedy.AFRESH:
            raise
        log.warning("Starting every entity afresh: %s.", error.difference)
        if stored is None:
            return Continuation(CompiledModel(config), 1, past.group_offsets)
        compiled = CompiledModel(config, former_alerts=stored.descriptor.alerts)
        return Continuation(
            compiled, stored.generation + 1, stored.starts if stored.backfilling else past.group_offsets
        )


def _with_new_model(stored: Manifest, config: Config, rebuild: bool) -> Continuation:
    try:
        return Continuation(CompiledModel(config, stored.descriptor), stored.generation, stored.starts, stored.rebuilds)
    except StateError as error:
        if not rebuild:
            raise
        unknown = "nothing says what the stored states mean"
        difference = error.difference if isinstance(error, IncompatibleStateError) else unknown
    log.warning("Rebuilding every entity from the input that Kafka still has: %s.", difference)
    compiled = CompiledModel(config, former_alerts=stored.descriptor.alerts)
    return Continuation(compiled, stored.generation + 1, stored.starts, stored.rebuilds + 1)


async def first_starts(cluster: Cluster, found: Topics) -> dict[TopicPartition, int]:
    """Where an app with no past begins. The manifest keeps them, so `kafka.start` never moves one that has run."""
    start = cluster.settings.start
    if start == "earliest":
        return {}
    moment = None if start == "latest" else start
    if moment and moment > datetime.now(UTC):
        raise ConfigError(f"kafka.start: {moment.isoformat()} is in the future. Write a past time, or latest.")
    return await cluster.offsets_at(moment, *topics.partitions_of(found, cluster.settings.inputs))


def new_manifest(past: Past, continuation: Continuation, config: Config, found: Topics) -> Manifest:
    """Call once every topic exists. An input that has left the config keeps its id, since it keeps its positions."""
    tracked = found[topics.tracked_topic(config)]
    ids = dict(past.manifest.topic_ids) if past.manifest else {}
    ids |= {name: known for name in topics.foundations(config) if (known := found[name].id)}
    compiled, generation, starts, rebuilds = continuation
    shares = tracked.partitions
    if past.manifest and past.manifest.input == tracked.name:
        shares = min(past.manifest.shares, shares)
    return Manifest(
        compiled.descriptor, tracked.name, tracked.partitions, generation, ids, starts, rebuilds, shares=shares
    )


class _OtherInputError(StateError):
    """A rebuild is no remedy, since the stored positions do not say what has been published."""

    def __init__(self, difference: str) -> None:
        self.difference = difference
        super().__init__(
            f"The stored beliefs cannot be kept or rebuilt: {difference}. Undo that change if you can; or replay the "
            "input under a new `kafka.app`; or start every entity afresh, with `streamdbn run --afresh`."
        )


class _UnfinishedBackfillError(StateError):
    difference = "a backfill did not finish"

    def __init__(self) -> None:
        super().__init__(
            "A backfill of this app has begun and has not finished, so some entities have only part of their past. "
            "Wait for it if it is running, and otherwise run `streamdbn backfill` again. To do without that past, "
            "use `streamdbn run --afresh`."
        )


class _LostStateError(StateError):
    def __init__(self, difference: str) -> None:
        self.difference = difference
        super().__init__(
            f"The stored state has been lost: {difference}. Going on would publish every posterior and alert again. "
            "Start every entity afresh from the group's offsets, with `streamdbn run --afresh`; or replay the input "
            "under a new `kafka.app`, with new output topics."
        )


class _RemadeInputError(BrokerError):
    def __init__(self, topic: str) -> None:
        self.difference = f"the topic {topic} was deleted"
        super().__init__(
            f"The topic {topic} was recreated or cut short: it is not the one that this app has read, so the stored "
            "offsets mean nothing in it. Start every entity afresh and read it from its start, with "
            "`streamdbn run --afresh`; or use a new `kafka.app`."
        )


def refuse_loss(past: Past) -> None:
    if past.loss:
        raise _LostStateError(past.loss)


def _refuse_other_input(stored: Manifest, config: Config, found: Topics) -> None:
    kafka = config.require_kafka()
    tracked = topics.tracked_topic(config)
    if stored.input != tracked:
        if config.rekeyed or stored.input == kafka.rekeyed_topic:
            change = f"re-keying has been turned {'on' if config.rekeyed else 'off'}"
        else:
            change = f"they were built from the topic {stored.input}, not {tracked}"
        raise _OtherInputError(
            f"{change}, so a fresh start reads the input from its beginning and publishes for all of it"
        )
    for name in [*kafka.inputs, tracked]:
        # An input that has only now joined the list may be missing.
        if (name == tracked or name in stored.topic_ids) and _was_deleted(name, stored, found):
            raise _RemadeInputError(name)
    if stored.partitions != found[tracked].partitions:
        raise _OtherInputError(
            f"{tracked} had {stored.partitions} partitions and now has {found[tracked].partitions}, so entities have "
            "moved"
        )


def _deleted_state_topic(kafka: Kafka, stored: Manifest, found: Topics) -> str | None:
    """An app from before there were journals has had only a changelog."""
    had = kafka.state_topics if kafka.journal in stored.topic_ids else [kafka.changelog]
    return next((name for name in had if _was_deleted(name, stored, found)), None)


def _was_deleted(name: str, stored: Manifest, found: Topics) -> bool:
    """For a topic that existed when the manifest was written."""
    return name not in found or stored.knows_another(name, found[name].id)


async def _bounds(cluster: Cluster, found: Topics, name: str) -> dict[TopicPartition, range]:
    partitions = topics.partitions_of(found, [name])
    return dict(zip(partitions, await cluster.bounds(*partitions), strict=True))


async def _newest_manifest(cluster: Cluster, found: Topics, name: str) -> Manifest | None:
    manifests = []
    for partition, held in (await _bounds(cluster, found, name)).items():
        if data := (await read_changelog(cluster, partition, held)).manifest:
            manifests.append(decode_manifest(data))
    return max(
        manifests,
        key=lambda each: (each.generation, len(each.descriptor.variables), each.descriptor.window),
        default=None,
    )
