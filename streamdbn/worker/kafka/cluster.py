"""Connections to the Kafka cluster. Every client is made here, so every client has the same TLS and SASL."""

import asyncio
import contextlib
import ipaddress
import logging
import os
import ssl
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Mapping, Sequence
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition, errors
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.conn import collect_hosts, create_conn
from aiokafka.protocol.metadata import MetadataRequest

from streamdbn.config import Config, Tls
from streamdbn.errors import ConfigError
from streamdbn.limits import MIB
from streamdbn.worker.kafka import clients, patches, topics
from streamdbn.worker.kafka.spans import records_in

log = logging.getLogger("streamdbn")

# What a broker that is down, slow or changing leaders can cause.
KAFKA_ERRORS = (errors.KafkaError, OSError, TimeoutError)
# Those among them that waiting will not mend.
PERMANENT_ERRORS = (
    errors.TopicAuthorizationFailedError,
    errors.GroupAuthorizationFailedError,
    errors.TransactionalIdAuthorizationFailed,
    errors.ClusterAuthorizationFailedError,
    errors.MessageSizeTooLargeError,
    errors.RecordListTooLargeError,
    errors.InvalidTransactionTimeout,
    errors.UnsupportedCodecError,
    errors.IncompatibleBrokerVersion,
)
_REFUSED_LOGIN = (errors.SaslAuthenticationFailed, errors.UnsupportedSaslMechanismError, errors.IllegalSaslStateError)
_REMINDER_SECONDS = 30
_PATIENCE_SECONDS = 90  # longer than an abandoned transaction can stay open


def in_words(error: BaseException) -> str:
    cause = error.__cause__ if type(error) is errors.KafkaError and error.__cause__ else error
    return "no answer in time" if isinstance(cause, TimeoutError) else str(cause) or type(cause).__name__


class Cluster:
    """Owns the settings for reaching Kafka. All that a partition's logic reads from Kafka comes through here."""

    def __init__(self, config: Config) -> None:
        patches.apply_patches()
        self.settings = kafka = config.require_kafka()
        self._security: dict[str, Any] = {
            "security_protocol": ("SASL_" if kafka.sasl else "") + ("SSL" if kafka.tls else "PLAINTEXT")
        }
        if kafka.tls:
            self._security["ssl_context"] = _tls_context(kafka.tls, config)
        self._refuse_clear_password(host for host, _, _ in collect_hosts(kafka.brokers))
        if kafka.sasl:
            if not (password := os.environ.get(kafka.sasl.password_env)):
                raise ConfigError(
                    f"kafka.sasl: the environment variable {kafka.sasl.password_env} is not set. Put the password "
                    "in it."
                )
            self._security |= {
                "sasl_mechanism": kafka.sasl.mechanism,
                "sasl_plain_username": kafka.sasl.username,
                "sasl_plain_password": password,
            }

    def _refuse_clear_password(self, hosts: Iterable[str]) -> None:
        if self.settings.exposes_password and (remote := [host for host in hosts if not _is_loopback(host)]):
            raise ConfigError(
                f"kafka.sasl: PLAIN without TLS would send the password to {remote[0]} in the clear. Set "
                "`kafka.tls: true`, or use SCRAM. If the network is trusted, say so with `kafka.tls: false`."
            )

    def options(self, **more: Any) -> dict[str, Any]:
        return {"bootstrap_servers": self.settings.brokers, "client_id": "streamdbn", **self._security, **more}

    def span_options(self, **more: Any) -> dict[str, Any]:
        """For a consumer of committed spans."""
        sizes = {"max_partition_fetch_bytes": 2 * MIB, "fetch_max_bytes": 16 * MIB}
        return self.options(
            isolation_level="read_committed",
            enable_auto_commit=False,
            value_deserializer=patches.as_spans,
            **sizes | more,
        )

    async def probe(self) -> str | None:
        """Why no broker answers, or None if one does. aiokafka would hide a refused login or certificate."""
        problem = None
        for host, port, _ in collect_hosts(self.settings.brokers):
            try:
                connection = await create_conn(host, port, request_timeout_ms=5000, **self._security)
                try:
                    metadata = await connection.send(MetadataRequest([]))
                finally:
                    connection.close()
                # A broker on loopback may send the clients on to others that are not.
                self._refuse_clear_password(advertised for _, advertised, *_ in metadata.brokers)
                return None
            except _REFUSED_LOGIN as error:
                raise ConfigError(
                    f"{host}:{port} refused the login: {in_words(error)}. Check `kafka.sasl`, and the password in "
                    "the environment."
                ) from None
            except ssl.SSLError as error:
                raise ConfigError(
                    f"TLS with {host}:{port} failed: {error}. Check `kafka.tls`, and that this port speaks TLS."
                ) from None
            except KAFKA_ERRORS as error:
                hint = (
                    ""
                    if isinstance(error, OSError) and not isinstance(error, ConnectionResetError)
                    else " (do `kafka.tls` and `kafka.sasl` match this port?)"
                )
                problem = f"{host}:{port}: {in_words(error)}{hint}"
        return problem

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

    async def group_offsets(self, admin: AIOKafkaAdminClient) -> dict[TopicPartition, int]:
        found = await clients.fetch_group_offsets(admin, self.settings.app)
        return {partition: offset for partition, offset in found.items() if offset >= 0}

    async def read(self, partition: TopicPartition, offsets: range) -> AsyncGenerator[list[Any], None]:
        """Committed records. It goes by the consumer's position: the last offset may be a marker, or aborted."""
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
                for records in records_in(span, span.start):
                    yield records

    async def follow(self, partition: TopicPartition) -> AsyncIterator[list[Any]]:
        """A quiet partition's records, from its start and for ever."""
        async with self.reader(fetch_max_wait_ms=1000) as reader:
            reader.assign([partition])
            while True:
                for (span,) in (await reader.getmany(timeout_ms=10_000)).values():
                    for records in records_in(span, span.start):
                        yield records

    async def write(self, topic: str, entries: Mapping[bytes, bytes]) -> None:
        """To partition 0, outside any transaction."""
        room = 2 * max(map(len, entries.values())) + 4096
        async with self.producer(enable_idempotence=True, max_request_size=room) as producer:
            for key, value in entries.items():
                await asyncio.wait_for(producer.send_and_wait(topic, value, key, partition=0), _PATIENCE_SECONDS)


def _is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host.lower() == "localhost"


@contextlib.asynccontextmanager
async def _running(client: Any) -> AsyncIterator[Any]:
    try:
        await asyncio.wait_for(client.start(), 30)
        yield client
    finally:
        await clients.close_client(client)


def _tls_context(tls: Tls, config: Config) -> ssl.SSLContext:
    ca, certificate, key = (path and config.directory / path for path in (tls.ca, tls.certificate, tls.key))
    try:
        context = ssl.create_default_context(cafile=ca)
        if certificate:
            context.load_cert_chain(certificate, key, lambda: os.environ.get(tls.key_password_env, ""))
    except OSError as error:
        files = ", ".join(str(path) for path in (ca, certificate, key) if path)
        raise ConfigError(
            f"kafka.tls: cannot load {files}: {error}. Give PEM files, and any passphrase in {tls.key_password_env}."
        ) from None
    return context
