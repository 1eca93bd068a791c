"""The schema registry. This module and avro_codec.py need the extra `avro`."""

import contextlib
import json
import os
from collections.abc import Iterator
from functools import partial
from typing import Any

from streamdbn.config import Config
from streamdbn.config.registry import SchemaRegistry
from streamdbn.errors import ConfigError, RegistryError

try:
    import fastavro
    from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
    from confluent_kafka.schema_registry.error import SchemaRegistryError
except ImportError:
    raise ConfigError("The `avro` section needs more packages. Run: pip install 'confluent-kafka[avro]'") from None

TIMEOUT_SECONDS = 3
NESTING = 64
_NO_SUCH_SCHEMA, _INCOMPATIBLE = 40403, (409, 422)


class UnusableSchemaError(ValueError):
    """The registry has answered, and it holds no usable Avro schema with this id."""


class Registry:
    def __init__(self, config: Config) -> None:
        assert config.avro
        self._url = config.avro.url
        # The caller does the retrying, since it may have other work that must not wait.
        options: dict[str, Any] = {"url": self._url, "timeout": TIMEOUT_SECONDS, "max.retries": 0}
        options |= {"basic.auth.user.info": _login(config.avro)} if config.avro.username else {}
        options |= {"ssl.ca.location": str(config.directory / config.avro.ca)} if config.avro.ca else {}
        try:
            self._client = SchemaRegistryClient(options)
        except OSError as error:
            raise ConfigError(f"avro.ca: cannot use {config.avro.ca}: {error.strerror}. Give a PEM file.") from None

    def schema(self, number: int) -> Any:
        """Parsed for fastavro, with the schemas that it refers to."""
        with self._asking():
            schemas = self._with_references(self._client.get_schema(number), set())
        named: dict[str, Any] = {}
        try:
            parsed = [fastavro.parse_schema(json.loads(each.schema_str or ""), named) for each in schemas][-1]
        except Exception:
            raise UnusableSchemaError("its schema is not Avro") from None
        _takes_bytes(parsed, named, {}, NESTING)
        return parsed

    def _with_references(self, schema: Schema, seen: set[tuple[Any, Any]]) -> list[Schema]:
        schemas = []
        for version in ((reference.subject or "", reference.version or -1) for reference in schema.references or []):
            if version not in seen:
                seen.add(version)
                schemas += self._with_references(self._client.get_version(*version).schema, seen)
        return [*schemas, schema]

    def register(self, subject: str, schema: dict[str, Any]) -> int:
        with self._asking():
            try:
                return self._client.register_schema(subject, Schema(json.dumps(schema), "AVRO"))
            except SchemaRegistryError as error:
                if error.http_status_code not in _INCOMPATIBLE:
                    raise
        raise ConfigError(
            f"The schema registry refuses the posteriors' schema for the subject {subject}, which holds another. Use a "
            "new `kafka.output`, or change the subject's compatibility."
        )

    @contextlib.contextmanager
    def _asking(self) -> Iterator[None]:
        """What the registry or the HTTP client says is not repeated, since it may quote the login."""
        try:
            yield
        except SchemaRegistryError as error:
            if error.error_code == _NO_SUCH_SCHEMA:
                raise UnusableSchemaError("the registry does not have its schema") from None
            refused = error.http_status_code in (401, 403)
            remedy = "Check `avro.username` and its password" if refused else "Check `avro.registry`"
            raise RegistryError(
                f"The schema registry at {self._url} answered with HTTP {error.http_status_code}. {remedy}."
            ) from None
        except Exception as error:
            # The client lets through the errors of whichever HTTP library it has, and of an answer that is not JSON.
            raise RegistryError(
                f"The schema registry at {self._url} gave no usable answer ({type(error).__name__}). Check that it is "
                "up, and `avro.registry`."
            ) from None


def _takes_bytes(schema: Any, named: dict[str, Any], known: dict[str, bool], depth: int) -> bool:
    """Refuses a schema that lets a short message overflow fastavro's stack, or ask for an endless array."""
    if depth < 0:
        raise UnusableSchemaError(f"its schema refers to itself, or is over {NESTING} levels deep")
    inner = partial(_takes_bytes, named=named, known=known, depth=depth - 1)
    if isinstance(schema, str):
        if schema not in known:
            known[schema] = inner(named[schema]) if schema in named else schema != "null"
        return known[schema]
    if isinstance(schema, list):
        return bool(list(map(inner, schema)))
    if "fields" in schema:
        return sum(inner(field["type"]) for field in schema["fields"]) > 0
    if "items" in schema and not inner(schema["items"]):
        raise UnusableSchemaError("its schema has an array whose items hold nothing")
    if "values" in schema:
        inner(schema["values"])
    return bool(schema["type"] != "null" and schema.get("size") != 0)


def _login(settings: SchemaRegistry) -> str:
    if (password := os.environ.get(settings.password_env)) is None:
        raise ConfigError(f"`avro.username` is set, but {settings.password_env} is not. Put the password there.")
    return f"{settings.username}:{password}"
