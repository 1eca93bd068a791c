"""The `notify` section."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from streamdbn.config.clock import Duration
from streamdbn.config.http import VariableName
from streamdbn.documents import Document, Name, OneOrMore
from streamdbn.durations import DAY, SECOND
from streamdbn.errors import ConfigError, shown, suggest

_OWN_LABELS = ("alertname", "app", "entity")
_MOST_LABELS = 64
_LONGEST_LABEL = 1024
_ORIGIN = r"https?://(?:[\w-]{1,63}(?:\.[\w-]{1,63})*\.?|\[[0-9a-fA-F:]+\])(?::(?P<port>\d{1,5}))?"


def http_url(url: str) -> str:
    """The value is never repeated, since a webhook's URL is often its secret."""
    parts = re.fullmatch(_ORIGIN + r"(?:[/?][!-~]{0,2000})?", url)
    if not parts or "#" in url or int(parts["port"] or 0) > 65535:
        raise ValueError(
            "this is not a URL with no login, spaces or #. Write one such as https://example.com/path, and give a "
            "login as `username` and `password_env`."
        )
    return url


def _checked_labels(labels: dict[str, str]) -> dict[str, str]:
    for name, value in labels.items():
        if not re.fullmatch(r"(?!__)[a-zA-Z_][a-zA-Z0-9_]{0,199}", name):
            raise ValueError(
                f"Alertmanager does not allow the label {shown(name)}. Use letters, digits and underscores, and "
                "start with a letter."
            )
        if name in _OWN_LABELS:
            raise ValueError(f"the label {name} is set for you, and tells alerts apart. Use another name.")
        if not 0 < len(value) <= _LONGEST_LABEL:
            raise ValueError(f"the label {name} has {len(value):,} characters. Give it from 1 to {_LONGEST_LABEL:,}.")
    return labels


Url = Annotated[str, AfterValidator(http_url)]
Labels = Annotated[dict[str, Name], Field(max_length=_MOST_LABELS), AfterValidator(_checked_labels)]


class Receiver(Document):
    """How to reach a receiver and log in. Each `_env` key names the environment variable that holds a secret."""

    token_env: VariableName | None = None
    username: Name | None = None
    password_env: VariableName | None = None
    ca: Path | None = None  # relative to the config file
    timeout: Duration = Field(10 * SECOND, ge=SECOND // 10, le=300 * SECOND)

    @model_validator(mode="after")
    def _one_login(self) -> Self:
        if (self.username is None) != (self.password_env is None):
            raise ValueError("`username` and `password_env` go together. Give both, or neither.")
        if self.username is not None and self.token_env:
            raise ValueError("there are two logins. Keep either `token_env` or `username`.")
        if ":" in (self.username or ""):
            raise ValueError("HTTP does not allow a colon in `username`. Put the password in `password_env`.")
        return self


class Alertmanager(Receiver):
    urls: Annotated[list[Url], OneOrMore] = Field(alias="url", min_length=1, max_length=16)
    labels: Labels = {}
    labels_by_alert: dict[Name, Labels] = {}
    resend: Duration = Field(60 * SECOND, ge=SECOND)
    expire: Duration = Field(3600 * SECOND, le=30 * DAY)  # how long Alertmanager keeps an alert that is not sent again

    @model_validator(mode="after")
    def _outlasts_a_missed_resend(self) -> Self:
        if self.expire < 3 * self.resend:
            raise ValueError("one late request would resolve every alert. Make `expire` at least 3 times `resend`.")
        return self


class Webhook(Receiver):
    url: Url | None = None
    url_env: VariableName | None = None

    @model_validator(mode="after")
    def _one_url(self) -> Self:
        if (self.url is None) == (self.url_env is None):
            raise ValueError("this needs one address. Give either `url`, or `url_env` if the address is a secret.")
        return self


class Notify(Document):
    page: Url | None = None  # the fleet page, as people reach it
    alertmanager: Alertmanager | None = None
    webhook: Webhook | None = None
    metrics_port: int | None = Field(None, ge=1, le=65535)

    @model_validator(mode="after")
    def _has_a_receiver(self) -> Self:
        if not (self.alertmanager or self.webhook):
            raise ValueError("this names no receiver. Add `alertmanager` or `webhook`.")
        return self

    def check(self, alerts: Collection[str]) -> None:
        for name in self.alertmanager.labels_by_alert if self.alertmanager else ():
            if name not in alerts:
                remedy = suggest(name, alerts) if alerts else "Add it under `alerts`."
                raise ConfigError(f"notify.alertmanager.labels_by_alert: there is no alert {shown(name)}. {remedy}")
