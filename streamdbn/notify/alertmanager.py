"""Keeps each Alertmanager in step with the alerts that are firing.

Alertmanager stores no alert, and resolves one that it stops hearing of. So the episodes are kept in a compacted topic,
which outlasts both a restart and the alerts topic's retention, and all of them are sent again and again.
"""

import asyncio
import contextlib
import itertools
import logging
import time
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, NamedTuple

import aiohttp
import msgspec
from yarl import URL

from streamdbn.config import Config
from streamdbn.config.notify import Alertmanager
from streamdbn.durations import SECOND
from streamdbn.errors import shown
from streamdbn.notify.endpoint import Endpoint, Verdict
from streamdbn.notify.episodes import Episode, Episodes
from streamdbn.notify.events import Event, link_to
from streamdbn.notify.feed import Feed, Write
from streamdbn.notify.metrics import Metrics
from streamdbn.notify.tasks import until_one_ends

log = logging.getLogger("streamdbn")

_ALERTS_AT_ONCE = 256
_IN_LABELS = ("alert", "entity", "state")


class _Posting(NamedTuple):
    """An episode as it was when a request was made."""

    key: bytes
    episode: Episode
    as_over: bool
    alert: dict[str, Any]


class _Member:
    """Owns what one Alertmanager of a cluster is still to be sent. One that is down holds up no other."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.changed: dict[bytes, None] = {}  # in order
        self.repeats: list[bytes] = []
        self.woken = asyncio.Event()

    def tell(self, keys: Iterable[bytes]) -> None:
        self.changed |= dict.fromkeys(keys)
        self.woken.set()

    def take(self) -> list[bytes]:
        """Changes go before repeats."""
        keys = list(itertools.islice(self.changed, _ALERTS_AT_ONCE))
        for key in keys:
            del self.changed[key]
        if not keys:
            keys = self.repeats[-_ALERTS_AT_ONCE:]
            del self.repeats[-_ALERTS_AT_ONCE:]
        return keys


class AlertmanagerReceiver:
    """Owns the episodes while this process delivers, and their form in Alertmanager's API."""

    kind = "alertmanager"
    compacted = True

    def __init__(self, settings: Alertmanager, config: Config, page: str | None) -> None:
        self.metrics = Metrics(self.kind)
        self._settings = settings
        self._app = config.require_kafka().app
        self._page = page
        self._endpoints = [
            Endpoint(_api_of(URL(url)), settings, "notify.alertmanager", config.directory, self.metrics)
            for url in settings.urls
        ]

    async def serve(self, feed: Feed) -> None:
        self._episodes = Episodes(await feed.stored(), self._labels_for)
        # Sending starts after the backlog, which may resolve what is stored.
        while feed.has_backlog:
            for event in await feed.fetch():
                key = self._episodes.apply(event)
                if feed.is_new and self._episodes.by_key[key].ended is not None:
                    self._episodes.forget(key)  # it was over before anybody asked to be told
        # Otherwise a successor could take this for a first start too, and never resolve what has been sent.
        await self._store(feed)
        self._members = [_Member(endpoint) for endpoint in self._endpoints]
        async with aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar()) as self._session:
            await until_one_ends(self._follow(feed), *map(self._keep_in_step, self._members))

    def _labels_for(self, event: Event) -> dict[str, str]:
        configured = self._settings.labels | self._settings.labels_by_alert.get(event.alert, {})
        return configured | {"alertname": event.alert, "entity": event.entity, "app": self._app}

    async def _follow(self, feed: Feed) -> None:
        while True:
            self._tell_all([self._episodes.apply(event) for event in await feed.fetch()])
            await self._store(feed)

    async def _store(self, feed: Feed) -> None:
        await feed.commit(feed.positions, [Write(*change) for change in self._episodes.take_changes().items()])

    def _tell_all(self, keys: list[bytes]) -> None:
        for member in self._members:
            member.tell(keys)

    async def _keep_in_step(self, member: _Member) -> None:
        repeat_at = 0.0
        while True:
            await asyncio.sleep(member.endpoint.rest)
            if time.monotonic() >= repeat_at and not member.repeats:
                self._forget_the_long_closed()
                member.repeats = list(self._episodes.by_key)
                repeat_at = time.monotonic() + self._settings.resend / SECOND
            if keys := member.take():
                if not await self._post(member.endpoint, self._postings(keys)):
                    member.tell(keys)
                    repeat_at = 0.0  # it may come back empty
                continue
            member.woken.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(repeat_at - time.monotonic()):
                    await member.woken.wait()

    def _forget_the_long_closed(self) -> None:
        """By then, an Alertmanager that missed the end has let the alert expire."""
        oldest = time.time() - self._settings.expire / SECOND
        for key, episode in list(self._episodes.by_key.items()):
            if episode.closed is not None and episode.closed < oldest:
                self._episodes.forget(key)

    def _postings(self, keys: list[bytes]) -> list[_Posting]:
        now = time.time()
        postings = []
        for key in keys:
            if episode := self._episodes.by_key.get(key):
                over = episode.is_over(now)
                postings.append(_Posting(key, episode, over, self._as_alert(episode, over, now)))
        return postings

    def _as_alert(self, episode: Episode, over: bool, now: float) -> dict[str, Any]:
        ends = min(episode.ended or 0, now) if over else now + self._settings.expire / SECOND
        alert = {
            "labels": episode.labels,
            "annotations": _annotations(episode),
            "startsAt": _timestamp(min(episode.started, now)),
            "endsAt": _timestamp(ends),
        }
        if self._page:
            alert["generatorURL"] = link_to(self._page, episode.labels["entity"])
        return alert

    async def _post(self, endpoint: Endpoint, postings: list[_Posting]) -> bool:
        """Whether it answered. A refused request is halved until the alert at fault is alone, to wait for a resend."""
        if not postings:
            return True
        answer = await endpoint.post(self._session, [posting.alert for posting in postings])
        if answer.verdict is Verdict.ACCEPTED:
            self._note_accepted(postings)
        elif answer.verdict is not Verdict.REFUSED:
            return False
        elif half := len(postings) // 2:
            return await self._post(endpoint, postings[:half]) and await self._post(endpoint, postings[half:])
        else:
            labels = postings[0].episode.labels
            self.metrics.refused.inc()
            log.warning(
                "%s refused the alert %s of %s with %s. Its own log says why.",
                *(endpoint.name, shown(labels["alertname"]), shown(labels["entity"]), answer.reason),
            )
        return True

    def _note_accepted(self, postings: list[_Posting]) -> None:
        now = time.time()
        self.metrics.delivered.inc(len(postings))
        for posting in postings:
            self._episodes.note_accepted(posting.key, posting.episode, posting.as_over, now)
        self._tell_all([each.key for each in postings if not each.as_over and each.episode.is_over(now)])


def _api_of(url: URL) -> URL:
    path = url.path.rstrip("/").removesuffix("/api/v2/alerts")
    return url.with_path(f"{path}/api/v2/alerts").with_query(url.query)


def _timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


def _annotations(episode: Episode) -> dict[str, str]:
    """Whatever differs from one event to the next is here, since a new label would make it another alert."""
    annotations = {"summary": f"{episode.labels['entity']}: {episode.labels['alertname']}"}
    for name, value in (episode.firing or {}).items():
        if name not in _IN_LABELS and value not in (None, []):
            annotations[name] = _as_text(value)
    for name in ("id", "cause", "time"):
        if episode.resolution and name in episode.resolution:
            annotations[f"resolved_{name}"] = _as_text(episode.resolution[name])
    return annotations


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
