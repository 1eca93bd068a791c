"""The `http` section."""

import contextlib
import ipaddress
import re
from typing import Annotated

from pydantic import AfterValidator, Field

from streamdbn.documents import Document


def is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def _not_the_secret(name: str) -> str:
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
        raise ValueError("this takes the name of an environment variable, in capitals, not the secret itself.")
    return name


VariableName = Annotated[str, AfterValidator(_not_the_secret)]


class Http(Document):
    host: str = "127.0.0.1"
    port: int | None = Field(None, ge=0, le=65535)
    advertise: str | None = None
    token_env: VariableName = "STREAMDBN_HTTP_TOKEN"
