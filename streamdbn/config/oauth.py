"""An `oauth` section: where bearer tokens come from."""

import ipaddress
import re
from pathlib import Path
from typing import Self

from pydantic import field_validator, model_validator

from streamdbn.config.http import VariableName
from streamdbn.documents import Document, Name
from streamdbn.errors import shown

_URL = re.compile(r"(?P<scheme>https?)://(?P<host>[\w.-]+|\[[0-9a-fA-F:]+\])(:\d{1,5})?(/[!-~]*)?", re.ASCII)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class OAuth(Document):
    """Either OIDC client credentials, or a function that makes tokens."""

    token_url: str | None = None
    client_id: Name | None = None
    client_secret_env: VariableName = "STREAMDBN_CLIENT_SECRET"
    scope: Name | None = None
    audience: Name | None = None
    ca: Path | None = None  # for `token_url`, relative to the config file
    provider: str | None = None  # module:function
    extensions: dict[Name, Name] = {}  # sent beside the token, such as Confluent Cloud's logicalCluster

    @field_validator("token_url")
    @classmethod
    def _safe_url(cls, url: str | None) -> str | None:
        if url is None:
            return None
        # The value is never repeated, since it may hold a password.
        if not (parts := _URL.fullmatch(url)):
            raise ValueError("this is not a plain URL. Write one such as https://login.example.com/oauth2/token.")
        if parts["scheme"] == "http" and not is_loopback(parts["host"]):
            raise ValueError(f"http would send the client's secret to {parts['host']} in the clear. Use https.")
        return url

    @field_validator("provider")
    @classmethod
    def _function_name(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"\w+(\.\w+)*:\w+(\.\w+)*", name):
            raise ValueError(f"{shown(name)} does not name a function. Write module:function, such as msk:token.")
        return name

    @field_validator("extensions")
    @classmethod
    def _sendable(cls, extensions: dict[str, str]) -> dict[str, str]:
        for key, value in extensions.items():
            if key == "auth" or not re.fullmatch(r"[A-Za-z]+", key) or not re.fullmatch(r"[ -~]+", value):
                raise ValueError(
                    f"{shown(key)} cannot be sent. Use letters for a name, other than auth, and printable ASCII for "
                    "its value."
                )
        return extensions

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.provider is None and not (self.token_url and self.client_id):
            raise ValueError("there is no source of tokens. Give `token_url` and `client_id`, or give `provider`.")
        if self.provider and (unused := sorted(self.model_fields_set - {"provider", "extensions"})):
            raise ValueError(f"`{unused[0]}` has no effect beside `provider`. Remove one of them.")
        return self
