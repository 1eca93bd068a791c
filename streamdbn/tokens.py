"""OAuth bearer tokens, from an OIDC token endpoint or from a function that the config names."""

import base64
import http.client
import json
import os
import pkgutil
import re
import ssl
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote_plus, urlencode

from streamdbn.config.oauth import OAuth
from streamdbn.errors import ConfigError, StreamDBNError, shown
from streamdbn.limits import MIB

_REQUEST_SECONDS = 5
_RETRY_SECONDS = 2
_ASSUMED_LIFETIME_SECONDS = 60  # of a token that comes with no expiry
_RENEWAL_SHARE = 0.75  # of a token's lifetime
_YEAR_5000 = 1e11  # as a Unix time; a larger expiry is in milliseconds


class TokenUnavailableError(StreamDBNError):
    """No token can be had just now. Asking again later may mend it."""


class _Grant(NamedTuple):
    token: object
    lifetime: float  # in seconds


class TokenSource:
    """Owns the current token, and renews it before it expires. Threads may share one."""

    def __init__(self, settings: OAuth, directory: Path, place: str, now: Callable[[], float] = time.time) -> None:
        """`directory` is the config file's, and `place` is the section's name in errors. Nothing is fetched yet."""
        self._place = place
        self._now = now
        self._fetch: Callable[[], _Grant] = (
            _Provider(settings.provider, place, now) if settings.provider else _Endpoint(settings, directory, place)
        )
        self._lock = threading.Lock()
        self._token = ""
        self._renew_at = 0.0
        self._expires_at = 0.0
        self._failure: StreamDBNError | None = None

    def token(self) -> str:
        """May block for seconds. Raises ConfigError if the login is refused, and otherwise TokenUnavailableError.

        While renewal fails, the last token is used for as long as it lasts.
        """
        with self._lock:
            if self._now() >= self._renew_at:
                self._renew()
            if self._failure and self._now() >= self._expires_at:
                raise type(self._failure)(*self._failure.args)
            return self._token

    def _renew(self) -> None:
        asked_at = self._now()
        try:
            token, lifetime = self._fetch()
            if not isinstance(token, str) or not re.fullmatch(r"[!-~]+", token):
                raise ConfigError(f"{self._place}: what came back is not a bearer token. Check the source of tokens.")
        except StreamDBNError as failure:
            self._failure = failure
            self._renew_at = self._now() + _RETRY_SECONDS
            return
        self._failure = None
        self._token = token
        self._renew_at = asked_at + _RENEWAL_SHARE * lifetime
        self._expires_at = asked_at + lifetime


class _Provider:
    """A function of no arguments that returns a token, or a token and the Unix time at which it expires."""

    def __init__(self, name: str, place: str, now: Callable[[], float]) -> None:
        self._label = f"{place}.provider: {name}"
        self._now = now
        try:
            self._function = pkgutil.resolve_name(name)
        except (ImportError, AttributeError, SyntaxError, ValueError) as error:
            raise ConfigError(
                f"{self._label} cannot be loaded: {error}. Install its module, or put its folder on PYTHONPATH."
            ) from None

    def __call__(self) -> _Grant:
        try:
            result = self._function()
        except TypeError as error:
            raise ConfigError(f"{self._label} cannot be called: {error}. Name a function of no arguments.") from None
        except Exception as error:
            raise TokenUnavailableError(f"{self._label} raised {type(error).__name__}: {error}") from None
        match result:
            case (token, int(expiry) | float(expiry)):
                return _Grant(token, (expiry / 1000 if expiry > _YEAR_5000 else expiry) - self._now())
        return _Grant(result, _ASSUMED_LIFETIME_SECONDS)


class _Endpoint:
    """The client credentials grant of RFC 6749."""

    def __init__(self, settings: OAuth, directory: Path, place: str) -> None:
        assert settings.token_url and settings.client_id
        if not (secret := os.environ.get(settings.client_secret_env)):
            raise ConfigError(
                f"{place}: the environment variable {settings.client_secret_env} is not set. Put the client's secret "
                "in it."
            )
        self._url = settings.token_url
        self._label = f"{place}: {self._url.partition('?')[0]}"
        self._remedy = f"Check `token_url`, `client_id`, `scope` and the secret in {settings.client_secret_env}."
        login = base64.b64encode(f"{quote_plus(settings.client_id)}:{quote_plus(secret)}".encode()).decode()
        self._headers = {"Authorization": f"Basic {login}", "Accept": "application/json"}
        form = {"grant_type": "client_credentials", "scope": settings.scope, "audience": settings.audience}
        self._form = urlencode({key: value for key, value in form.items() if value}).encode()
        try:
            tls = ssl.create_default_context(cafile=settings.ca and directory / settings.ca)
        except OSError as error:
            raise ConfigError(f"{place}.ca: cannot load {settings.ca}: {error}. Give a PEM file.") from None
        # Python 3.13's strict mode refuses many a private authority.
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        # No handler follows a redirect, and no proxy sees plain HTTP: either would pass the secret on.
        proxies = {scheme: url for scheme, url in urllib.request.getproxies().items() if scheme == "https"}
        self._opener = urllib.request.OpenerDirector()
        self._opener.add_handler(urllib.request.ProxyHandler(proxies))
        self._opener.add_handler(urllib.request.HTTPHandler())
        self._opener.add_handler(urllib.request.HTTPSHandler(context=tls))

    def __call__(self) -> _Grant:
        status, answer = self._post()
        if status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS) or status >= 500:
            raise TokenUnavailableError(f"{self._label} answered with the status {status}")
        if status != HTTPStatus.OK or "access_token" not in answer:
            reason = f" and the error {shown(answer['error'])}" if "error" in answer else ""
            raise ConfigError(f"{self._label} gave no token, but the status {status}{reason}. {self._remedy}")
        lifetime = str(answer.get("expires_in"))  # some endpoints send it as text
        return _Grant(answer["access_token"], float(lifetime) if lifetime.isdecimal() else _ASSUMED_LIFETIME_SECONDS)

    def _post(self) -> tuple[int, dict[str, Any]]:
        request = urllib.request.Request(self._url, self._form, self._headers)  # noqa: S310 (the config checks it)
        try:
            with self._opener.open(request, timeout=_REQUEST_SECONDS) as response:
                status = response.status
                body = response.read(MIB)
        except (OSError, http.client.HTTPException) as error:
            cause = error.reason if isinstance(error, urllib.error.URLError) else error
            if isinstance(cause, ssl.SSLCertVerificationError):
                raise ConfigError(f"{self._label} is not trusted: {cause}. Give its authority as `ca`.") from None
            raise TokenUnavailableError(f"{self._label} does not answer: {cause}") from None
        try:
            answer = json.loads(body)
        except (ValueError, RecursionError):
            answer = None
        return status, answer if isinstance(answer, dict) else {}
