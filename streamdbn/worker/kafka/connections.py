"""Replacements for how aiokafka finds brokers and connects to them, so that one broker's trouble stays its own.

A frozen broker accepts connections and answers nothing. A short timeout on every request would find it out, but would
also break requests to a broker that is only busy, or is enforcing a quota. So the cluster is the judge: each client
asks for metadata every few seconds, from whichever broker answers, and hangs up on one that is no longer listed.
"""

import asyncio
import contextlib
import random
import time
from collections import defaultdict
from collections.abc import Callable, Coroutine, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from aiokafka import AIOKafkaClient, errors
from aiokafka.client import ConnectionGroup
from aiokafka.conn import AIOKafkaConnection, OAuthAuthenticator, create_conn
from aiokafka.protocol.metadata import MetadataRequest

from streamdbn.worker.kafka.receiving import take_over

# What a broker that is down, slow or changing leaders can cause.
KAFKA_ERRORS = (errors.KafkaError, OSError, TimeoutError)

METADATA_SECONDS = 3
_METADATA_REST_SECONDS = 0.1  # the least between two requests for the same topics
_SUSPICION_SECONDS = 2.5 * METADATA_SECONDS  # after a broker has left the list
_CONNECT_SECONDS = 8  # with TLS and the login
_STAGGER_SECONDS = 0.6  # longer than a fetch keeps a connection busy
_FIRST_BACKOFF_SECONDS = 0.05
_LONGEST_BACKOFF_SECONDS = 1.0
_ASIDE = "metadata"  # a group of connections beside aiokafka's two
_LOGIN_SETTINGS = (
    "ssl_context",
    "security_protocol",
    "sasl_mechanism",
    "sasl_plain_username",
    "sasl_plain_password",
    "sasl_oauth_token_provider",
)

Answer = TypeVar("Answer")


def apply_patches() -> None:
    AIOKafkaConnection.connect = _connect_with_backoff
    AIOKafkaConnection.close = _close_at_once
    AIOKafkaClient.__init__ = _set_up_client
    AIOKafkaClient.bootstrap = _bootstrap
    AIOKafkaClient._get_conn = _connection_to
    AIOKafkaClient._metadata_update = _update_metadata
    AIOKafkaClient.coordinator_lookup = _find_coordinator
    OAuthAuthenticator.step = _oauth_step


async def first_answer(asks: Iterable[Callable[[], Coroutine[Any, Any, Answer]]]) -> Answer:
    """Starts each ask when the one before has failed or is slow. If all fail, raises the last of their errors."""
    waiting = list(asks)
    running: set[asyncio.Task[Answer]] = set()
    try:
        while True:
            if waiting:
                task = asyncio.create_task(waiting.pop(0)())
                task.add_done_callback(lambda task: task.cancelled() or task.exception())
                running.add(task)
            patience = _STAGGER_SECONDS if waiting else None
            done, running = await asyncio.wait(running, timeout=patience, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                if not isinstance(task.exception(), KAFKA_ERRORS):
                    return task.result()
            if not waiting and not running:
                return done.pop().result()
    finally:
        for task in running:
            task.cancel()


@dataclass
class _Outage:
    """An address to which the last attempt to connect failed."""

    error: BaseException
    backoff: float = _FIRST_BACKOFF_SECONDS
    next_attempt: float = 0.0

    def postpone(self) -> None:
        self.next_attempt = time.monotonic() + self.backoff * random.uniform(0.8, 1.2)  # noqa: S311
        self.backoff = min(2 * self.backoff, _LONGEST_BACKOFF_SECONDS)


# For the whole process, since a worker has a client for each partition, and a cluster limits their attempts together.
_outages: dict[tuple[str, int], _Outage] = {}


async def _connect_with_backoff(connection: Any, stock: Any = AIOKafkaConnection.connect) -> Any:
    """aiokafka tries again as quickly as it retries a request, and gives each step a request's whole timeout."""
    address = (connection.host, connection.port)
    if outage := _outages.get(address):
        if time.monotonic() < outage.next_attempt:
            # Failing soon, and not waiting for a turn, lets the caller find that another broker has taken over.
            await asyncio.sleep(_FIRST_BACKOFF_SECONDS)
            raise outage.error.with_traceback(None)
        outage.postpone()
    try:
        async with asyncio.timeout(_CONNECT_SECONDS):
            streams = await stock(connection)
    except KAFKA_ERRORS as error:
        outage = _outages.setdefault(address, _Outage(error))
        outage.error = error
        if not outage.next_attempt:
            outage.postpone()
        raise
    _outages.pop(address, None)
    take_over(connection)
    return streams


def _close_at_once(connection: Any, reason: Any = None, exc: Any = None, stock: Any = AIOKafkaConnection.close) -> Any:
    """A graceful close waits until the broker has taken all that was written, which a frozen one never does."""
    if connection._writer is not None:
        connection._writer.transport.abort()
    return stock(connection, reason, exc)


def _set_up_client(client: Any, stock: Any = AIOKafkaClient.__init__, **settings: Any) -> None:
    stock(client, **settings)
    client.connecting = defaultdict(asyncio.Lock)
    client.asked_for = None
    client.asked_at = 0.0
    client.suspicious_until = 0.0


async def _connect(client: Any, host: str, port: int, **more: Any) -> Any:
    login = {name: getattr(client, f"_{name}") for name in _LOGIN_SETTINGS}
    return await create_conn(
        host,
        port,
        client_id=client._client_id,
        request_timeout_ms=client._request_timeout_ms,
        max_idle_ms=client._connections_max_idle_ms,
        **login,
        **more,
    )


async def _connection_to(client: Any, node: int, *, group: Any = ConnectionGroup.DEFAULT) -> Any:
    """None if there is none to be had. aiokafka's one lock would keep every broker waiting behind a frozen one."""
    key = (node, group)
    if (connection := client._conns.get(key)) and connection.connected():
        return connection
    async with client.connecting[key]:
        if (connection := client._conns.get(key)) and connection.connected():
            return connection
        # A producer's tasks can outlive its client.
        if client._sync_task is not None and (broker := client.cluster.broker_metadata(node)):
            with contextlib.suppress(*KAFKA_ERRORS):
                connection = await _connect(client, broker.host, broker.port, on_close=client._on_connection_closed)
                client._conns[key] = connection
                return connection
    client.force_metadata_update()
    await asyncio.sleep(_FIRST_BACKOFF_SECONDS)
    return None


async def _ask_address(client: Any, host: str, port: int, request: Any) -> Any:
    connection = await _connect(client, host, port)
    try:
        return _with_brokers(await connection.send(request))
    finally:
        connection.close()


async def _ask_node(client: Any, node: int, request: Any) -> Any:
    """A broker answers a connection's requests in order, so one that is held up needs another beside it."""
    usual = client._conns.get((node, ConnectionGroup.DEFAULT))
    held_up = usual and usual._requests and time.monotonic() > usual._last_action + _STAGGER_SECONDS
    return _with_brokers(await client.send(node, request, group=_ASIDE if held_up else ConnectionGroup.DEFAULT))


def _with_brokers(metadata: Any) -> Any:
    if not metadata.brokers:
        raise errors.BrokerNotAvailableError("the cluster lists no broker")
    return metadata


async def _bootstrap(client: Any) -> None:
    """aiokafka asks one address at a time."""
    asks = [partial(_ask_address, client, host, port, MetadataRequest([])) for host, port, _ in client.hosts]
    try:
        client.cluster.update_metadata(await first_answer(asks))
    except KAFKA_ERRORS as error:
        raise errors.KafkaConnectionError(f"no broker answers: {error!r}") from None
    client._sync_task = client._sync_task or asyncio.create_task(client._md_synchronizer())


async def _update_metadata(client: Any, cluster: Any, topics: set[str] | None) -> bool:
    """aiokafka asks one broker at a time, without rest. It lets them create topics, and asks for all if it has none."""
    if topics == client.asked_for:
        await asyncio.sleep(max(client.asked_at + _METADATA_REST_SECONDS - time.monotonic(), 0))
    client.asked_for = None if topics is None else set(topics)
    client.asked_at = time.monotonic()
    request = MetadataRequest(None if topics is None else list(topics), allow_auto_topic_creation=False)
    nodes = sorted((broker.nodeId for broker in client.cluster.brokers()), key=partial(_reluctance, client))
    asks = [partial(_ask_node, client, node, request) for node in nodes]
    # All the brokers that were last listed may have gone since, and others come.
    known = {(broker.host, broker.port) for broker in client.cluster.brokers()}
    asks += [
        partial(_ask_address, client, host, port, request)
        for host, port, _ in client.hosts
        if (host, port) not in known
    ]
    try:
        cluster.update_metadata(await first_answer(asks))
    except KAFKA_ERRORS:
        cluster.failed_update(None)
        return False
    _hang_up(client, former=nodes)
    return True


def _reluctance(client: Any, node: int) -> tuple[bool, bool, float]:
    """A broker with an open connection is asked first, and above all one that is not waiting for an answer."""
    connection = client._conns.get((node, ConnectionGroup.DEFAULT))
    is_open = connection is not None and connection.connected()
    return not is_open, is_open and bool(connection._requests), random.random()  # noqa: S311


def _hang_up(client: Any, former: list[int]) -> None:
    """On brokers that are not listed. Requests that were waiting fail, and are sent to whoever has taken over.

    When a broker leaves the list, also on any other that keeps a request waiting: it may be waiting for that one, as a
    leader does to verify a transaction with its coordinator.
    """
    listed = {broker.nodeId for broker in client.cluster.brokers()}
    now = time.monotonic()
    if not listed.issuperset(former):
        client.suspicious_until = now + _SUSPICION_SECONDS
    for (node, _), connection in client._conns.items():
        suspect = node not in listed or (now < client.suspicious_until and connection._requests)
        # A broker that is behind may leave out one that is well, and which has then answered lately.
        if suspect and now > connection._last_action + METADATA_SECONDS:
            connection.close()


async def _find_coordinator(client: Any, *arguments: Any, stock: Any = AIOKafkaClient.coordinator_lookup) -> Any:
    """A connection that closes meanwhile would be the end of a producer."""
    try:
        return await stock(client, *arguments)
    except errors.KafkaConnectionError as error:
        raise errors.NodeNotReadyError(str(error)) from None


async def _oauth_step(authenticator: Any, payload: bytes | None, stock: Any = OAuthAuthenticator.step) -> Any:
    """A broker refuses a token with a challenge, which aiokafka takes for success."""
    if payload:
        raise errors.SaslAuthenticationFailed(f"the token was refused: {payload[:200].decode(errors='replace')}")
    return await stock(authenticator, payload)
