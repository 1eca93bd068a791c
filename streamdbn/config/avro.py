"""The `avro` section."""

import re
from pathlib import Path
from typing import Self

from pydantic import field_validator, model_validator

from streamdbn.config.kafka import Login
from streamdbn.documents import Name


class Avro(Login):
    registry: str
    username: Name | None = None
    password_env: str = "STREAMDBN_REGISTRY_PASSWORD"
    ca: Path | None = None  # relative to the config file
    input: bool = True
    output: bool = False

    @field_validator("registry")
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
