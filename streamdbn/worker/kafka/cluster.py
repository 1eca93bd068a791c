"""Connections to the Kafka cluster. Every client is made here, so every client has the same TLS and SASL."""

import asyncio
import contextlib
import logging
import ssl
import time
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import Any

from aiokafka import AIOKafkaClient, AIOKafkaConsumer, AIOKafkaProducer, TopicPartition, errors
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.conn import collect_hosts, create_conn
from aiokafka.protocol.metadata import MetadataRequest

from streamdbn.config import Config
from streamdbn.errors import ConfigError
from streamdbn.limits import MIB
from streamdbn.worker.kafka import clients, connections, patches, topics
from streamdbn.worker.kafka.connections import first_answer
from streamdbn.worker.kafka.fetching import FETCH_BYTES, PARTITION_BYTES
from streamdbn.worker.kafka.metadata import read_topics
from streamdbn.worker.kafka.record_columns import RecordColumns
from streamdbn.worker.kafka.security import NoTokenError, refuse_clear_secret, security_options
from streamdbn.worker.kafka.sending import Sender
from streamdbn.worker.kafka.spans import Span, columns_in, records_in

log = logging.getLogger("streamdbn")

KAFKA_ERRORS = connections.KAFKA_ERRORS
PERMANENT_ERRORS = patches.PERMANENT_ERRORS
_REFUSED_LOGIN = (errors.SaslAuthenticationFailed, errors.UnsupportedSaslMechanismError, errors.IllegalSaslStateError)
_REMINDER_SECONDS = 30
_START_SECONDS = 30
_PATIENCE_SECONDS = 90  # longer than an abandoned transaction can stay open
_IDLE_SECONDS = 180  # Event Hubs, and many a load balancer, silently drop a connection that has been idle for 240 s


def in_words(error: BaseException) -> str:
    cause = error.__cause__ if type(error) is errors.KafkaError and error.__cause__ else error
    return "no answer in time" if isinstance(cause, TimeoutError) else str(cause) or type(cause).__name__


class Cluster:
    """Owns the settings for reaching Kafka. All that a partition's logic reads from Kafka comes through here."""

    def __init__(self, config: Config) -> None:
        patches.apply_patches()
        self.settings = kafka = config.require_kafka()
        refuse_clear_secret(kafka, (host for host, _, _ in collect_hosts(kafka.brokers)))
        self._security = security_options(kafka, config.directory)
        self._listed: list[str] = []  # the brokers that the cluster named when it was last probed

    @property
    def _addresses(self) -> list[str]:
        """A worker makes new clients as it goes, and must be able to even if the config's only broker is down."""
        return list(dict.fromkeys([*self.settings.brokers, *self._listed]))

    def options(self, **more: Any) -> dict[str, Any]:
        return {
            "bootstrap_servers": self._addresses,
            "client_id": self.settings.client_id,
            "metadata_max_age_ms": connections.METADATA_SECONDS * 1000,
            "connections_max_idle_ms": _IDLE_SECONDS * 1000,
            **self._security,
            **more,
        }

    def span_options(self, **more: Any) -> dict[str, Any]:
        """For a consumer of committed spans."""
        sizes = {"max_partition_fetch_bytes": PARTITION_BYTES, "fetch_max_bytes": FETCH_BYTES}
        return self.options(
            isolation_level="read_committed",
            enable_auto_commit=False,
            value_deserializer=patches.as_spans,
            **sizes | more,
        )

    async def probe(self) -> str | None:
        """Why no broker answers, or None if one does. aiokafka would hide a refused login or certificate."""
        hosts = collect_hosts(self._addresses)
        try:
            brokers = await first_answer(partial(self._list_brokers, host, port) for host, port, _ in hosts)
        except _NoAnswerError as problem:
            return str(problem)
        self._listed = [f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for _, host, port, *_ in brokers]
        return None

    async def _list_brokers(self, host: str, port: int) -> list[Any]:
        try:
            connection = await create_conn(
                host, port, client_id=self.settings.client_id, request_timeout_ms=5000, **self._security
            )
            try:
                metadata = await connection.send(MetadataRequest([]))
            finally:
                connection.close()
        except _REFUSED_LOGIN as error:
            raise ConfigError(
                f"{host}:{port} refused the login: {in_words(error)}. Check `kafka.sasl`, and the secret in the "
                "environment."
            ) from None
        except NoTokenError as error:
            if isinstance(error.__cause__, ConfigError):
                raise error.__cause__ from None
            raise _NoAnswerError(f"{host}:{port}, for lack of a token. {error}") from None
        except ssl.SSLError as error:
            raise ConfigError(
                f"TLS with {host}:{port} failed: {error}. Check `kafka.tls`, and that this port speaks TLS."
            ) from None
        except KAFKA_ERRORS as error:
            unreachable = isinstance(error, OSError) and not isinstance(error, ConnectionResetError)
            hint = "" if unreachable else " (do `kafka.tls` and `kafka.sasl` match this port?)"
            raise _NoAnswerError(f"{host}:{port}: {in_words(error)}{hint}") from None
        # A broker on loopback may send the clients on to others that are not.
        refuse_clear_secret(self.settings, (advertised for _, advertised, *_ in metadata.brokers))
        return list(metadata.brokers)

    async def is_healthy(self, used: Sequence[str]) -> bool:
        """Whether every broker answers, and sees every replica of these topics in sync. If not, waiting may help."""
        if await self.probe():
            return False
        try:
            async with self.admin() as admin:
                client = clients.connections_of(admin)
                views = [await read_topics(client, broker.nodeId, used) for broker in client.cluster.brokers()]
        except KAFKA_ERRORS:
            return False
        partitions = [partition for view in views for topic in view for partition in topic["partitions"]]
        return all(each["leader"] >= 0 and len(each["isr"]) == len(each["replicas"]) for each in partitions)

    async def wait_until_up(self) -> None:
        reminded = -float("inf")
        while problem := await self.probe():
            if time.monotonic() > reminded + _REMINDER_SECONDS:
                log.warning("Waiting for Kafka at %s", problem)
                reminded = time.monotonic()
            await asyncio.sleep(0.5)

    async def require_up(self) -> None:
        if problem := await self.probe():
            raise ConfigError(f"Cannot reach Kafka at {problem}. Start it, or correct `kafka.brokers`.")

    @contextlib.asynccontextmanager
    async def admin(self) -> AsyncIterator[AIOKafkaAdminClient]:
        client = AIOKafkaAdminClient(**self.options(request_timeout_ms=10_000))
        try:
            await client.start()
            yield client
        finally:
            await client.close()

    @contextlib.asynccontextmanager
    async def client(self) -> AsyncIterator[AIOKafkaClient]:
        """Connections and metadata, for a Fetcher or a Sender."""
        client = AIOKafkaClient(**self.options())
        try:
            await client.bootstrap()
            yield client
        finally:
            await client.close()

    @contextlib.asynccontextmanager
    async def sender(self, transactional_id: str | None = None) -> AsyncIterator[Sender]:
        async with self.client() as client:
            sender = Sender(client, transactional_id, self.settings.max_request_bytes)
            async with asyncio.timeout(_START_SECONDS):
                await sender.start()
            yield sender

    def producer(self, **more: Any) -> contextlib.AbstractAsyncContextManager[AIOKafkaProducer]:
        return _running(AIOKafkaProducer(**self.options(**more)))

    def reader(self, **more: Any) -> contextlib.AbstractAsyncContextManager[AIOKafkaConsumer]:
        """A consumer of spans that belongs to no group."""
        options = {"auto_offset_reset": "earliest", "fetch_max_wait_ms": 50, "max_partition_fetch_bytes": 4 * MIB}
        return _running(AIOKafkaConsumer(**self.span_options(**options | more)))

    async def describe(self, wanted: Sequence[str]) -> dict[str, topics.Topic]:
        """Those of the topics that exist."""
        async with self.admin() as admin:
            return await topics.describe(admin, wanted)

    def offset_reader(self, committed: bool = False) -> contextlib.AbstractAsyncContextManager[AIOKafkaConsumer]:
        isolation = "read_committed" if committed else "read_uncommitted"
        return _running(AIOKafkaConsumer(**self.options(isolation_level=isolation, request_timeout_ms=10_000)))

    async def bounds(self, *partitions: TopicPartition, committed: bool = False) -> list[range]:
        """The offsets that each partition holds. With `committed`, only those before the first open transaction."""
        if not partitions:
            return []
        async with self.offset_reader(committed) as client:
            starts = await client.beginning_offsets(partitions)
            ends = await client.end_offsets(partitions)
        return [range(starts[partition], ends[partition]) for partition in partitions]

    async def offsets_at(self, moment: datetime | None, *partitions: TopicPartition) -> dict[TopicPartition, int]:
        """Of each partition's first record from that time on. With no such record or no time, of the next to come."""
        if not partitions:
            return {}
        async with self.offset_reader(committed=True) as client:
            offsets: dict[TopicPartition, int] = await client.end_offsets(partitions)
            if moment:
                found = await client.offsets_for_times(dict.fromkeys(partitions, round(moment.timestamp() * 1000)))
                offsets |= {partition: first.offset for partition, first in found.items() if first}
        return offsets

    async def group_offsets(self, admin: AIOKafkaAdminClient) -> dict[TopicPartition, int]:
        found = await clients.fetch_group_offsets(admin, self.settings.app)
        return {partition: offset for partition, offset in found.items() if offset >= 0}

    async def read(self, partition: TopicPartition, offsets: range) -> AsyncGenerator[list[Any], None]:
        """Committed records."""
        async with contextlib.aclosing(self._spans(partition, offsets)) as spans:
            async for span in spans:
                for records in records_in(span):
                    yield records

    async def read_columns(self, partition: TopicPartition, offsets: range) -> AsyncGenerator[RecordColumns, None]:
        """Committed records, for a reader of many."""
        async with contextlib.aclosing(self._spans(partition, offsets)) as spans:
            async for span in spans:
                for columns in columns_in(span, span.start):
                    yield columns

    async def _spans(self, partition: TopicPartition, offsets: range) -> AsyncGenerator[Span, None]:
        """It goes by the consumer's position: the last offset may be a marker, or aborted."""
        if not offsets:
            return
        async with self.reader() as reader:
            position = offsets.start
            reader.assign([partition])
            reader.seek(partition, position)
            while position < offsets.stop:
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    while not (fetched := await reader.getmany(timeout_ms=1000)):
                        pass
                (span,) = fetched[partition]
                position = span.end
                yield span

    async def follow(self, partition: TopicPartition) -> AsyncIterator[list[Any]]:
        """A quiet partition's records, from its start and for ever."""
        async with self.reader(fetch_max_wait_ms=1000) as reader:
            reader.assign([partition])
            while True:
                for (span,) in (await reader.getmany(timeout_ms=10_000)).values():
                    for records in records_in(span):
                        yield records

    async def write(self, topic: str, entries: Mapping[bytes, bytes]) -> None:
        """To partition 0, outside any transaction."""
        room = 2 * max(map(len, entries.values())) + 4096
        async with self.producer(enable_idempotence=True, max_request_size=room) as producer:
            for key, value in entries.items():
                await asyncio.wait_for(producer.send_and_wait(topic, value, key, partition=0), _PATIENCE_SECONDS)


class _NoAnswerError(OSError):
    """Says where, and why."""


@contextlib.asynccontextmanager
async def _running(client: Any) -> AsyncIterator[Any]:
    try:
        await asyncio.wait_for(client.start(), _START_SECONDS)
        yield client
    finally:
        await clients.close_client(client)
