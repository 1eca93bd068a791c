"""The schema registry's client. This module, and those that read its formats, need the extra `registry`."""

import contextlib
import json
import os
import ssl
from collections.abc import Iterator
from enum import StrEnum
from http import HTTPStatus
from typing import Any, NamedTuple
from uuid import UUID

from streamdbn.config import Config
from streamdbn.errors import ConfigError, RegistryError, StreamDBNError, shown
from streamdbn.tokens import TokenSource

try:
    import fastavro  # noqa: F401 (for the error below)
    import google.protobuf  # noqa: F401
    from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
    from confluent_kafka.schema_registry.error import SchemaRegistryError
except ImportError:
    raise ConfigError(
        "A schema registry needs more packages. Run: pip install 'confluent-kafka[avro,protobuf]>=2.13'"
    ) from None

TIMEOUT_SECONDS = 3
NESTING = 64  # of types, of references, and of a Protobuf message's values
REFERENCES = 1_000

_POSSIBLE_IDS = range(1, 2**31)
_NO_SUCH_SCHEMA = 40403
_DELETED_FOR_GOOD = (40401, 40402)  # a subject, a version
_READ_ONLY = 42205
_INCOMPATIBLE = (HTTPStatus.CONFLICT, HTTPStatus.UNPROCESSABLE_ENTITY)

SchemaId = int | UUID


class Role(StrEnum):
    """The part of a message that a schema describes, as a subject's name ends."""

    KEY = "key"
    VALUE = "value"


class SchemaFormat(StrEnum):
    AVRO = "AVRO"
    JSON = "JSON"
    PROTOBUF = "PROTOBUF"


class FetchedSchema(NamedTuple):
    format: SchemaFormat
    text: str  # for Protobuf, a file descriptor in base64
    references: dict[str, str]  # the text of each, by name, after those that it refers to


class UnusableSchemaError(ValueError):
    """The registry has answered, and it holds no usable schema with this id."""


class Registry:
    """Owns the connection and the login. Every method blocks, and may be called from any thread."""

    def __init__(self, config: Config) -> None:
        assert config.avro
        self._settings = settings = config.avro
        self._inputs = config.kafka.inputs if config.kafka else []
        # The caller does the retrying, since it may have other work that must not wait.
        self._options: dict[str, Any] = {"url": settings.url, "timeout": TIMEOUT_SECONDS, "max.retries": 0}
        if settings.ca:
            self._options["ssl.ca.location"] = str(config.directory / settings.ca)
        if settings.username:
            self._options["basic.auth.user.info"] = f"{settings.username}:{self._password()}"
        if settings.oauth:
            self._tokens = TokenSource(settings.oauth, config.directory, f"{settings.section}.oauth")
            self._options["bearer.auth.credentials.source"] = "CUSTOM"
            self._options["bearer.auth.custom.provider.function"] = self._bearer_fields
            self._options["bearer.auth.custom.provider.config"] = settings.oauth.extensions
        try:
            self._client = self._connect()
        except OSError as error:
            raise ConfigError(
                f"{settings.section}.ca: cannot use {settings.ca}: {error.strerror}. Give a PEM file."
            ) from None

    def _password(self) -> str:
        variable = self._settings.password_env
        if (password := os.environ.get(variable)) is None:
            raise ConfigError(
                f"`{self._settings.section}.username` is set, but {variable} is not. Put the password there."
            )
        return password

    def _bearer_fields(self, extensions: dict[str, str]) -> dict[str, str]:
        """The client insists on Confluent Cloud's two fields, which other registries ignore."""
        try:
            token = self._tokens.token()
        except StreamDBNError as error:
            raise self._error(f"cannot be asked without a token. {str(error).rstrip('.')}.") from None
        return {
            "bearer.auth.token": token,
            "bearer.auth.logical.cluster": extensions.get("logicalCluster", ""),
            "bearer.auth.identity.pool.id": extensions.get("identityPoolId", ""),
        }

    def _connect(self) -> SchemaRegistryClient:
        client = SchemaRegistryClient(self._options)
        # Python 3.13's strict mode refuses many a private authority, and the client has no option for it.
        client._rest_client.verify.verify_flags &= ~ssl.VERIFY_X509_STRICT
        return client

    def schema(self, schema_id: SchemaId, role: Role) -> FetchedSchema:
        if isinstance(schema_id, int) and schema_id not in _POSSIBLE_IDS:
            raise UnusableSchemaError("no schema can have such an id")
        with self._asking():
            schema = self._existing(schema_id, role)
            match schema.schema_type:
                case SchemaFormat.AVRO | None:
                    references = _References(self._client, None).of(schema)
                    return FetchedSchema(SchemaFormat.AVRO, schema.schema_str or "", references)
                case SchemaFormat.JSON:
                    return FetchedSchema(SchemaFormat.JSON, schema.schema_str or "", {})
                case SchemaFormat.PROTOBUF:
                    return self._descriptors(schema_id)
        raise UnusableSchemaError(f"its schema is {shown(schema.schema_type)}, not Avro, Protobuf or JSON Schema")

    def _existing(self, schema_id: SchemaId, role: Role) -> Schema:
        try:
            return _get(self._client, schema_id, None)
        except SchemaRegistryError as error:
            # A registry that has no GUIDs lacks the whole path. So does a wrong URL, which listing subjects shows.
            no_guids = isinstance(schema_id, UUID) and error.http_status_code == HTTPStatus.NOT_FOUND
            if error.error_code != _NO_SUCH_SCHEMA:
                if not no_guids:
                    raise
                self._lists_no_subject()
        if self._settings.username or self._settings.oauth:
            self._require_right_to_read(role)
        raise UnusableSchemaError("the registry does not have its schema")

    def _require_right_to_read(self, role: Role) -> None:
        """Karapace answers for a schema that the login may not read as for one that does not exist."""
        for subject in (f"{topic}-{role}" for topic in self._inputs):
            try:
                self._client.get_versions(subject)
            except SchemaRegistryError as error:
                if error.http_status_code == HTTPStatus.FORBIDDEN:
                    raise self._error(f"does not let this login read the subject {subject}. Grant it Read.") from None
                if error.http_status_code != HTTPStatus.NOT_FOUND:
                    raise
        if self._lists_no_subject():
            raise self._error("shows this login no subject. Grant it Read on the input's subjects.")

    def _lists_no_subject(self) -> bool:
        try:
            return not self._client.get_subjects()
        except SchemaRegistryError as error:
            if error.http_status_code != HTTPStatus.FORBIDDEN:
                raise
        return False

    def _descriptors(self, schema_id: SchemaId) -> FetchedSchema:
        # A client keeps the first form in which it got a schema, and ours has this one as text.
        with self._connect() as client:
            schema = _get(client, schema_id, "serialized")
            references = _References(client, "serialized").of(schema)
        text = schema.schema_str or ""
        if "{" in text:
            raise self._error("gives Protobuf schemas only as text. Use a release that has `format=serialized`.")
        return FetchedSchema(SchemaFormat.PROTOBUF, text, references)

    def register(self, subject: str, avro_schema: dict[str, Any]) -> int:
        """A login that may not register uses the schema if the subject has it already."""
        schema = Schema(json.dumps(avro_schema), SchemaFormat.AVRO.value)
        with self._asking():
            try:
                return self._client.register_schema(subject, schema)
            except SchemaRegistryError as error:
                if error.http_status_code == HTTPStatus.FORBIDDEN or error.error_code == _READ_ONLY:
                    return self._registered_id(subject, schema)
                if error.http_status_code not in _INCOMPATIBLE:
                    raise
        raise ConfigError(
            f"The schema registry refuses the posteriors' schema for the subject {subject}, which holds another. Use a "
            "new `kafka.output`, or change the subject's compatibility."
        )

    def _registered_id(self, subject: str, schema: Schema) -> int:
        try:
            if (schema_id := self._client.lookup_schema(subject, schema).schema_id) is not None:
                return schema_id
        except SchemaRegistryError as error:
            if error.http_status_code not in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND):
                raise
        raise ConfigError(
            f"The schema registry does not let this login register the posteriors' schema for the subject {subject}, "
            "or find it there. Grant it Write on the subject, or grant it Read and start once with a login that has "
            "Write."
        )

    @contextlib.contextmanager
    def _asking(self) -> Iterator[None]:
        """What the registry or the HTTP client says is not repeated, since it may quote the login."""
        try:
            yield
        except SchemaRegistryError as error:
            status = error.http_status_code
            raise self._error(f"answered with HTTP {status}. {self._remedy(status)}.") from None
        except (StreamDBNError, UnusableSchemaError):
            raise
        except Exception as error:
            # The client lets through the errors of whichever HTTP library it has, and of an answer that is not JSON.
            raise self._error(
                f"gave no usable answer ({type(error).__name__}). Check that it is up, and `{self._settings.url_key}`."
            ) from None

    def _remedy(self, status: int) -> str:
        section = self._settings.section
        if status == HTTPStatus.FORBIDDEN:
            return "Grant the login Read on the subjects of the input, and on those that they refer to"
        if status != HTTPStatus.UNAUTHORIZED:
            return f"Check `{self._settings.url_key}`"
        return f"Check `{section}.oauth`" if self._settings.oauth else f"Check `{section}.username` and its password"

    def _error(self, what: str) -> RegistryError:
        return RegistryError(f"The schema registry at {self._settings.url} {what}")


def _get(client: SchemaRegistryClient, schema_id: SchemaId, form: str | None) -> Schema:
    if isinstance(schema_id, UUID):
        return client.get_schema_by_guid(str(schema_id), fmt=form)
    return client.get_schema(schema_id, fmt=form)


class _References:
    """Owns one walk through the schemas that a schema refers to."""

    def __init__(self, client: SchemaRegistryClient, form: str | None) -> None:
        self._client = client
        self._form = form
        self._seen: set[str] = set()
        self._texts: dict[str, str] = {}

    def of(self, schema: Schema, depth: int = 0) -> dict[str, str]:
        for reference in schema.references or []:
            name = reference.name or ""
            if name in self._seen:
                continue
            self._seen.add(name)
            if depth >= NESTING or len(self._seen) > REFERENCES:
                raise UnusableSchemaError(
                    f"its schema has over {REFERENCES:,} references, or over {NESTING} in a chain"
                )
            inner = self._version(reference.subject or "", reference.version or -1)
            self.of(inner, depth + 1)
            self._texts[name] = inner.schema_str or ""
        return self._texts

    def _version(self, subject: str, version: int) -> Schema:
        try:
            return self._client.get_version(subject, version, deleted=True, fmt=self._form).schema
        except SchemaRegistryError as error:
            if error.error_code not in _DELETED_FOR_GOOD:
                raise
        raise UnusableSchemaError(f"its schema refers to version {version} of {shown(subject)}, which is gone")
