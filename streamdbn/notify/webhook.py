"""Posts each event to a webhook, at least once.

An entity's events go one at a time, in order. Entities do not wait for each other. A position is committed only when
every event before it has been accepted, or set aside in the webhook's own topic.
"""

import asyncio
import hashlib
import logging
from collections import defaultdict, deque
from dataclasses import dataclass, field

import aiohttp
import msgspec
from aiokafka import TopicPartition
from yarl import URL

from streamdbn.config import Config
from streamdbn.config.notify import Webhook, http_url
from streamdbn.errors import ConfigError, shown
from streamdbn.notify.endpoint import Endpoint, Verdict, backoff, read_secret
from streamdbn.notify.events import Event, link_to
from streamdbn.notify.feed import Feed, Write
from streamdbn.notify.metrics import Metrics
from streamdbn.notify.tasks import until_one_ends

log = logging.getLogger("streamdbn")

_REQUESTS_AT_ONCE = 8
_MOST_WAITING = 10_000  # beyond that, events wait in Kafka
_MOST_CRASHES = 20


@dataclass
class _Line:
    """An entity's events that are still to be delivered, and how the first has fared."""

    entity: str
    events: deque[Event] = field(default_factory=deque)
    failures: int = 0
    crashes: int = 0  # only those before which the receiver had accepted another event
    accepted_before: int = 0  # the receiver's count at the last failure


class WebhookReceiver:
    """Owns the events between Kafka and the webhook while this process delivers."""

    kind = "webhook"
    compacted = False

    def __init__(self, settings: Webhook, config: Config, page: str | None) -> None:
        self.metrics = Metrics(self.kind)
        self._app = config.require_kafka().app
        self._page = page
        self._endpoint = Endpoint(_url_of(settings), settings, "notify.webhook", config.directory, self.metrics)
        self._accepted = 0

    async def serve(self, feed: Feed) -> None:
        self._topic = feed.name
        self._lines: dict[str, _Line] = {}
        self._ready: asyncio.Queue[_Line] = asyncio.Queue()  # each line is here, being posted, or backing off
        self._waiting: dict[TopicPartition, set[int]] = defaultdict(set)  # offsets
        self._set_aside: list[Write] = []
        async with aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar()) as session:
            await until_one_ends(self._follow(feed), *(self._deliver(session) for _ in range(_REQUESTS_AT_ONCE)))

    async def _follow(self, feed: Feed) -> None:
        while True:
            if sum(map(len, self._waiting.values())) < _MOST_WAITING:
                for event in await feed.fetch():
                    self._enqueue(event)
            else:
                await asyncio.sleep(0.5)
            positions = {source: min(self._waiting[source], default=end) for source, end in feed.positions.items()}
            writes = self._set_aside
            self._set_aside = []
            await feed.commit(positions, writes)

    def _enqueue(self, event: Event) -> None:
        if event.entity not in self._lines:
            self._lines[event.entity] = _Line(event.entity)
            self._ready.put_nowait(self._lines[event.entity])
        self._lines[event.entity].events.append(event)
        self._waiting[event.source].add(event.offset)

    async def _deliver(self, session: aiohttp.ClientSession) -> None:
        while True:
            line = await self._ready.get()
            await asyncio.sleep(self._endpoint.rest)
            event = line.events[0]
            # An id holds the entity's name, which a header could not carry as it is.
            key = hashlib.sha256(f"{self._app}:{event.id}".encode()).hexdigest()
            answer = await self._endpoint.post(session, self._body(event), {"Idempotency-Key": key})
            if answer.verdict is Verdict.CRASHED and line.failures and self._accepted > line.accepted_before:
                line.crashes += 1
            if answer.verdict is Verdict.ACCEPTED:
                self._accepted += 1
                self.metrics.delivered.inc()
                self._advance(line)
            elif answer.verdict is Verdict.REFUSED or line.crashes >= _MOST_CRASHES:
                self._put_aside(event, answer.reason)
                self._advance(line)
            else:
                line.failures += 1
                line.accepted_before = self._accepted
                asyncio.get_running_loop().call_later(backoff(line.failures), self._ready.put_nowait, line)

    def _body(self, event: Event) -> dict[str, object]:
        link = link_to(self._page, event.entity) if self._page else None
        return event.fields | {"app": self._app, "link": link}

    def _put_aside(self, event: Event, reason: str) -> None:
        self._set_aside.append(Write(event.entity.encode(), msgspec.json.encode(self._body(event))))
        self.metrics.refused.inc()
        log.warning(
            "%s refused the event %s with %s. It is kept in the topic %s.",
            *(self._endpoint.name, shown(event.id), reason, self._topic),
        )

    def _advance(self, line: _Line) -> None:
        event = line.events.popleft()
        self._waiting[event.source].remove(event.offset)
        line.failures = 0
        line.crashes = 0
        if line.events:
            self._ready.put_nowait(line)
        else:
            del self._lines[line.entity]


def _url_of(settings: Webhook) -> URL:
    """As it was written, since a signed URL must not be encoded anew."""
    try:
        return URL(settings.url or http_url(read_secret(str(settings.url_env), "notify.webhook.url_env")), encoded=True)
    except ValueError as error:
        raise ConfigError(f"notify.webhook.url_env: in {settings.url_env}, {error}") from None
