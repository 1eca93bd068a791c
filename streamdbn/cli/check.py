"""`streamdbn check`"""

import logging
from collections import defaultdict

from aiokafka import TopicPartition

from streamdbn.cli.running import run_to_end
from streamdbn.config import Config
from streamdbn.errors import BrokerError, counted, listed, shown
from streamdbn.ingest.rejections import Rejection
from streamdbn.operator.processor import Processor
from streamdbn.operator.stream import Operator
from streamdbn.worker import startup
from streamdbn.worker.changelog import read_positions, require_within
from streamdbn.worker.continuity import Remedy
from streamdbn.worker.kafka import topics
from streamdbn.worker.kafka.cluster import KAFKA_ERRORS, Cluster, in_words
from streamdbn.worker.kafka.record_columns import RecordColumns
from streamdbn.worker.kafka.topics import Topics
from streamdbn.worker.placement import REMEDY
from streamdbn.worker.web.access import Access

log = logging.getLogger("streamdbn")

_SAMPLE = 2000
_FEWEST_PER_PARTITION = 50
_SHOWN_BYTES = 400


def check_deployment(config: Config) -> int:
    """The exit status: 1 if there is input and none of the sample would be accepted."""
    Access(config.http)
    try:
        return run_to_end(_check(config))
    except KAFKA_ERRORS as error:
        raise BrokerError(f"Kafka reports: {in_words(error)}. Check the broker and this user's access.") from None


async def _check(config: Config) -> int:
    cluster = Cluster(config)
    kafka = cluster.settings
    await cluster.require_up()
    print(f"Connected to {listed(kafka.brokers)}.")
    async with cluster.admin() as admin:
        found = await startup.find_topics(admin, config)
    for name in topics.names(config):
        state = counted(found[name].partitions, "partition") if name in found else "missing; `run` will create it"
        print(f"  {name}: {state}")
    async with cluster.admin() as admin:
        past, continuation, _ = await startup.inspect(cluster, admin, config, found, Remedy.REFUSE)
    await _check_positions(cluster, found)
    stored = past.manifest
    print(f"The state stored by {stored.descriptor.model} can be kept." if stored else "There is no stored state.")
    processor = Processor(continuation.compiled)
    sample = await _sample(cluster, topics.partitions_of(found, kafka.inputs))
    if not sample:
        print("There is no input to sample yet.")
        return 0
    _show(processor, sample)
    if not config.rekeyed:
        _warn_of_split_keys(sample)
    return int(not processor.counts["accepted"])


async def _check_positions(cluster: Cluster, found: Topics) -> None:
    """What `run` finds when it claims each partition."""
    changelogs = topics.partitions_of(found, [cluster.settings.changelog])
    positions: dict[TopicPartition, int] = {}
    for changelog, held in zip(changelogs, await cluster.bounds(*changelogs, committed=True), strict=True):
        positions |= await read_positions(cluster, changelog, held)
    sources = [source for source in topics.partitions_of(found, list(found)) if source in positions]
    for source, held in zip(sources, await cluster.bounds(*sources), strict=True):
        require_within(source, positions[source], held)


async def _sample(cluster: Cluster, sources: list[TopicPartition]) -> dict[TopicPartition, RecordColumns]:
    """The newest committed records of each partition."""
    sample = {}
    each = max(_SAMPLE // max(len(sources), 1), _FEWEST_PER_PARTITION)
    for source, held in zip(sources, await cluster.bounds(*sources, committed=True), strict=True):
        if parts := [records async for records in cluster.read_columns(source, held[-each:])]:
            sample[source] = RecordColumns.joined(parts)
    return sample


def _show(processor: Processor, sample: dict[TopicPartition, RecordColumns]) -> None:
    examples: dict[str, tuple[TopicPartition, Rejection]] = {}
    shown_one = False
    for source, records in sample.items():
        messages = records.as_messages()
        output = Operator.of_partition(processor, {}).apply(messages)
        for rejection in output.rejected:
            examples.setdefault(rejection.reason, (source, rejection))
        if output.blocks and not shown_one:
            first = next(causes for causes in output.causes if len(causes))[0]
            shown_one = True
            print(
                f"\nThe record at {source.topic}[{source.partition}] offset {records.offsets[first]}, with the key "
                f"{shown(records.keys.tolist()[first])}:"
            )
            print(
                f"  {messages.values[first][:_SHOWN_BYTES]!r}\ngives, with no history before it:\n  "
                f"{output.blocks[0].records()[0].decode()}\n"
            )
    counts = processor.counts
    print(
        f"Of the newest {counts['records']:,} records, {counts['accepted']:,} would be accepted, with "
        f"{counts['readings']:,} readings."
    )
    for reason, (source, rejection) in examples.items():
        print(
            f"  {processor.reasons[reason]:,} {reason}, as at {source.topic}[{source.partition}] offset "
            f"{rejection.position}: {rejection.message}"
        )
    processor.warn_of_overwriting()


def _warn_of_split_keys(sample: dict[TopicPartition, RecordColumns]) -> None:
    homes = defaultdict(set)
    for source, records in sample.items():
        for key in filter(None, set(records.keys.tolist())):
            homes[key].add(source.partition)
    if split := [key for key, partitions in homes.items() if len(partitions) > 1]:
        log.warning(
            "%d keys are in more than one partition, such as %s in %s. `run` rejects an entity's records in all but "
            "its first. %s",
            *(len(split), shown(split[0].decode(errors="replace")), listed(sorted(homes[split[0]])), REMEDY),
        )
