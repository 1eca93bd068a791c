"""Posts JSON to one address, and says what the answer means.

Nothing that is logged here holds the path, a header, the answer's body or a library's message: any could hold a secret.
"""

import base64
import logging
import os
import ssl
import time
from collections.abc import Mapping
from enum import Enum, auto
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple

import aiohttp
import msgspec
from yarl import URL

from streamdbn.config.notify import Receiver
from streamdbn.errors import ConfigError
from streamdbn.notify.metrics import Metrics
from streamdbn.tls import trusting

log = logging.getLogger("streamdbn")

_ABOUT_THE_CONTENT = (
    HTTPStatus.BAD_REQUEST,
    HTTPStatus.CONFLICT,
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    HTTPStatus.UNPROCESSABLE_ENTITY,
)
_FIRST_BACKOFF_SECONDS = 0.25
_LONGEST_BACKOFF_SECONDS = 30
_LONGEST_RETRY_AFTER_SECONDS = 300
_REMINDER_SECONDS = 60


class Verdict(Enum):
    ACCEPTED = auto()
    REFUSED = auto()  # for what it holds, so the same request would be refused again
    CRASHED = auto()  # status 500, which may be about the content or about the receiver
    UNAVAILABLE = auto()


class Answer(NamedTuple):
    verdict: Verdict
    reason: str
    retry_after: float = 0.0


def backoff(failures: int) -> float:
    """The seconds to wait after so many failures in a row."""
    return min(_FIRST_BACKOFF_SECONDS * 2.0 ** min(failures - 1, 20), _LONGEST_BACKOFF_SECONDS)


def read_secret(variable: str, place: str) -> str:
    if not (secret := os.environ.get(variable, "").strip()):
        raise ConfigError(f"{place}: the environment variable {variable} is not set. Put the secret in it.")
    if not secret.isprintable():
        raise ConfigError(f"{place}: {variable} holds a line break or another control character. Remove it.")
    return secret


class Endpoint:
    """Owns one address with its login, and the count of its failures in a row."""

    def __init__(self, url: URL, settings: Receiver, place: str, directory: Path, metrics: Metrics) -> None:
        self.name = str(url.origin())
        self._url = url
        self._place = place
        self._metrics = metrics
        self._headers = {"Content-Type": "application/json", "User-Agent": "streamdbn"} | _login(settings, place)
        self._tls = _tls_context(settings.ca and directory / settings.ca, place)
        self._timeout = aiohttp.ClientTimeout(settings.timeout / 1e6)
        self._failures = 0
        self._retry_at = 0.0
        self._remind_at = 0.0

    @property
    def rest(self) -> float:
        """The seconds to wait before the next request."""
        return max(self._retry_at - time.monotonic(), 0)

    async def post(
        self, session: aiohttp.ClientSession, content: object, headers: Mapping[str, str] | None = None
    ) -> Answer:
        answer = await self._request(session, msgspec.json.encode(content), self._headers | dict(headers or {}))
        if answer.verdict in (Verdict.CRASHED, Verdict.UNAVAILABLE):
            self._note_failure(answer)
        elif self._failures:
            log.info("%s answers again.", self.name)
            self._failures = 0
        return answer

    async def _request(self, session: aiohttp.ClientSession, body: bytes, headers: dict[str, str]) -> Answer:
        try:
            # A redirect would turn the POST into a GET that succeeds, or take the event to another host.
            async with session.post(
                self._url, data=body, headers=headers, ssl=self._tls, timeout=self._timeout, allow_redirects=False
            ) as response:
                return self._judge(response)
        except TimeoutError:
            reason = f"no answer in time. If it is only slow, raise `{self._place}.timeout`"
        except aiohttp.ClientSSLError:
            reason = f"TLS failed. Check that the port speaks TLS, and `{self._place}.ca`"
        except aiohttp.ClientConnectorError:
            reason = "no connection. Check the host and the port"
        except aiohttp.ClientError as error:
            reason = f"a broken answer ({type(error).__name__})"
        return Answer(Verdict.UNAVAILABLE, reason)

    def _judge(self, response: aiohttp.ClientResponse) -> Answer:
        status = response.status
        reason = f"status {status}"
        if 200 <= status < 300:
            return Answer(Verdict.ACCEPTED, reason)
        if status in _ABOUT_THE_CONTENT:
            return Answer(Verdict.REFUSED, reason)
        if status == HTTPStatus.INTERNAL_SERVER_ERROR:
            return Answer(Verdict.CRASHED, reason)
        if 300 <= status < 400:
            reason += f", a redirect, which is not followed. Give the final address under `{self._place}`"
        elif status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            reason += f". Check the login under `{self._place}`"
        asked = response.headers.get("Retry-After", "")
        seconds = min(float(asked), _LONGEST_RETRY_AFTER_SECONDS) if asked.isdecimal() else 0
        return Answer(Verdict.UNAVAILABLE, reason, seconds)

    def _note_failure(self, answer: Answer) -> None:
        now = time.monotonic()
        self._metrics.failures.inc()
        # Requests that were under way together count as one failure.
        if now >= self._retry_at:
            self._failures += 1
        self._retry_at = max(self._retry_at, now + backoff(self._failures), now + answer.retry_after)
        if now >= self._remind_at:
            log.warning("Cannot deliver to %s: %s. Alerts wait, and are tried again.", self.name, answer.reason)
            self._remind_at = now + _REMINDER_SECONDS


def _login(settings: Receiver, place: str) -> dict[str, str]:
    if settings.token_env:
        return {"Authorization": f"Bearer {read_secret(settings.token_env, f'{place}.token_env')}"}
    if settings.password_env:
        password = read_secret(settings.password_env, f"{place}.password_env")
        return {"Authorization": f"Basic {base64.b64encode(f'{settings.username}:{password}'.encode()).decode()}"}
    return {}


def _tls_context(ca: Path | None, place: str) -> ssl.SSLContext:
    try:
        return trusting(ca)
    except OSError as error:
        raise ConfigError(f"{place}.ca: cannot load {ca}: {error}. Give a PEM file.") from None
