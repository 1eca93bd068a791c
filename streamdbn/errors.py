"""Errors that are the user's to mend. Each message names the value, the cause and the remedy."""

from collections.abc import Iterable
from difflib import get_close_matches


class StreamDBNError(Exception):
    """Base of every error that the command line reports without a traceback."""


class ModelError(StreamDBNError):
    """The model is invalid, or too large to compile."""


class ConfigError(StreamDBNError):
    """The config is invalid, or does not fit the model or the broker."""


class EvidenceError(StreamDBNError):
    """Readings or a query given to the library cannot be used."""


class StateError(StreamDBNError):
    """Stored state is damaged, or means nothing under this model and config."""


class BrokerError(StreamDBNError):
    """Something has gone wrong on the Kafka cluster that waiting will not mend."""


class RegistryError(StreamDBNError):
    """The schema registry cannot be asked just now. Nothing of the batch has been applied, so it can be tried again."""


def shown(value: object, width: int = 60) -> str:
    """The repr of a user's value, cut so that a huge one cannot flood a message."""
    if isinstance(value, list | dict):
        return f"a {'list' if isinstance(value, list) else 'mapping'} of length {len(value)}"
    text = repr(value)
    return text if len(text) <= width else f"{text[: width - 3]}..."


def printable(text: str, stand_in: str = " ") -> str:
    """A user's text, such that it cannot end a comment's line or steer a terminal."""
    return "".join(letter if letter.isprintable() else stand_in for letter in text)


def listed(names: Iterable[object], most: int = 40) -> str:
    """Names joined by commas, with a count in place of a long tail."""
    texts = [str(name) for name in names]
    tail = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + tail


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def suggest(name: str, known: Iterable[str]) -> str:
    """The remedy for a name that is not among the known ones."""
    choices = list(known)
    if nearest := get_close_matches(name[:200], choices, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Use one of: {listed(choices)}."
