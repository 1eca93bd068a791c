"""TLS and SASL: from the config to the options that every client is given."""

import asyncio
import os
import ssl
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from aiokafka import errors
from aiokafka.abc import AbstractTokenProvider

from streamdbn.config import Kafka, Sasl, Tls
from streamdbn.config.oauth import OAuth, is_loopback
from streamdbn.errors import ConfigError
from streamdbn.tls import trusting
from streamdbn.tokens import TokenSource, TokenUnavailableError


def security_options(kafka: Kafka, directory: Path) -> dict[str, Any]:
    """`directory` is the config file's."""
    options: dict[str, Any] = {
        "security_protocol": ("SASL_" if kafka.sasl else "") + ("SSL" if kafka.tls else "PLAINTEXT")
    }
    if kafka.tls:
        options["ssl_context"] = _tls_context(kafka.tls, directory)
    if kafka.sasl:
        options |= {"sasl_mechanism": kafka.sasl.mechanism, **_login(kafka.sasl, directory)}
    return options


def refuse_clear_secret(kafka: Kafka, hosts: Iterable[str]) -> None:
    if kafka.sasl and kafka.exposes_secret and (remote := [host for host in hosts if not is_loopback(host)]):
        secret = "token" if kafka.sasl.oauth else "password"
        raise ConfigError(
            f"kafka.sasl: {kafka.sasl.mechanism} without TLS would send the {secret} to {remote[0]} in the clear. Set "
            "`kafka.tls: true`, or use SCRAM. If the network is trusted, say so with `kafka.tls: false`."
        )


def _login(sasl: Sasl, directory: Path) -> dict[str, Any]:
    if sasl.oauth:
        return {"sasl_oauth_token_provider": _Tokens(sasl.oauth, directory)}
    if not (password := os.environ.get(sasl.password_env)):
        raise ConfigError(
            f"kafka.sasl: the environment variable {sasl.password_env} is not set. Put the password in it."
        )
    return {"sasl_plain_username": sasl.username, "sasl_plain_password": password}


class NoTokenError(errors.KafkaError):  # type: ignore[misc]
    """Its cause says why. Any but a KafkaError would end the task of aiokafka's that was connecting."""

    def __str__(self) -> str:
        return str(self.__cause__)


class _Tokens(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, settings: OAuth, directory: Path) -> None:
        self._source = TokenSource(settings, directory, "kafka.sasl.oauth")
        self._extensions = settings.extensions

    async def token(self) -> str:
        try:
            return await asyncio.to_thread(self._source.token)
        except (ConfigError, TokenUnavailableError) as error:
            raise NoTokenError from error

    def extensions(self) -> dict[str, str]:
        return self._extensions


def _tls_context(tls: Tls, directory: Path) -> ssl.SSLContext:
    ca, certificate, key = (path and directory / path for path in (tls.ca, tls.certificate, tls.key))
    try:
        context = trusting(ca)
        if certificate:
            context.load_cert_chain(certificate, key, lambda: os.environ.get(tls.key_password_env, ""))
    except OSError as error:
        files = ", ".join(str(path) for path in (ca, certificate, key) if path)
        raise ConfigError(
            f"kafka.tls: cannot load {files}: {error}. Give PEM files, and any passphrase in {tls.key_password_env}."
        ) from None
    return context
