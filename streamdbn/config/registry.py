"""The `registry` section, which may also be written as `avro`."""

import re
from pathlib import Path
from typing import ClassVar, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from streamdbn.config.kafka import Login
from streamdbn.config.oauth import OAuth, is_loopback
from streamdbn.documents import Name
from streamdbn.errors import shown, suggest

EXTENSIONS = ("logicalCluster", "identityPoolId")  # Confluent Cloud's


class SchemaRegistry(Login):
    """A message names its schema, and the schema names its format, so no setting does."""

    section: ClassVar[str] = "registry"
    url_key: ClassVar[str] = "registry.url"

    url: str
    username: Name | None = None
    password_env: str = "STREAMDBN_REGISTRY_PASSWORD"
    oauth: OAuth | None = None
    ca: Path | None = None  # relative to the config file
    input: bool = True
    output: bool = False  # as Avro

    @field_validator("url")
    @classmethod
    def _plain_url(cls, url: str) -> str:
        # The value is never repeated, since it may hold a password.
        if not re.fullmatch(r"https?://([\w.-]+|\[[0-9a-fA-F:]+\])(:\d{1,5})?(/[\w./~-]*)?", url):
            raise ValueError(
                "this is not a plain URL. Write one such as http://localhost:8081, and give a login as `username` "
                "and `password_env`."
            )
        return url

    @model_validator(mode="after")
    def _used(self) -> Self:
        if not (self.input or self.output):
            raise ValueError("neither `input` nor `output` is true. Turn one on, or remove the section.")
        return self

    @model_validator(mode="after")
    def _usable_oauth(self) -> Self:
        if self.oauth is None:
            return self
        if self.username:
            raise ValueError("`username` and `oauth` are two logins. Remove one of them.")
        address = urlsplit(self.url)
        if address.scheme == "http" and not is_loopback(address.hostname or ""):
            raise ValueError(f"http would send the token to {address.hostname} in the clear. Use https.")
        for name in self.oauth.extensions:
            if name not in EXTENSIONS:
                raise ValueError(f"a registry takes no extension {shown(name)}. {suggest(name, EXTENSIONS)}")
        return self


class Avro(SchemaRegistry):
    section: ClassVar[str] = "avro"
    url_key: ClassVar[str] = "avro.registry"

    url: str = Field(alias="registry")
