"""A value as a device sent it to the value that the model expects."""

import base64
import contextlib
import math
import re
from bisect import bisect_right
from collections.abc import Callable
from decimal import Decimal, InvalidOperation
from functools import partial, reduce
from typing import Any

from streamdbn.config import Source
from streamdbn.config.mapping import MOST_DECIMAL_DIGITS, Quality
from streamdbn.documents import as_name
from streamdbn.errors import shown
from streamdbn.ingest.clock_formats import ClockFormat
from streamdbn.ingest.values import BadValueError, read_number

Convert = Callable[[Any], Any]


def converter(source: Source, name: str, states: tuple[str, ...] = ()) -> Convert | None:
    """None if values pass unchanged. The function takes any value but None, and may raise BadValueError."""
    steps: list[Convert] = []
    if source.format:
        steps.append(ClockFormat(source.format).read)
    if source.decimal is not None:
        steps.append(partial(_connect_decimal, name, source.decimal))
    if (source.scale, source.offset) != (1, 0):
        steps.append(lambda value: read_number(name, value) * source.scale + source.offset)
    if source.bins:
        steps.append(partial(_binned, name, source.bins, states))
    if source.labels:
        steps = [partial(_labelled, _by_spelling(source.labels), _in_turn(steps))]
    if source.match:
        steps.insert(0, partial(_matched, name, re.compile(source.match)))
    return _in_turn(steps) if steps else None


def _in_turn(steps: list[Convert]) -> Convert:
    return steps[0] if len(steps) == 1 else lambda value: reduce(lambda done, step: step(done), steps, value)


def _matched(name: str, pattern: re.Pattern[str], value: object) -> str:
    if isinstance(text := as_name(value), str) and (found := pattern.search(text)) and found[1] is not None:
        return found[1]
    raise BadValueError(f"{name} is {shown(value)}, which does not match {shown(pattern.pattern)}. Check `match`.")


def _spelling(value: object) -> object:
    """1, 1.0 and "1" are one label. True is not among them."""
    text = str(as_name(value))
    with contextlib.suppress(ValueError, InvalidOperation):
        if (number := Decimal(text)).is_finite():
            return number
    return text


def _by_spelling(labels: dict[str, str | None]) -> dict[object, str | None]:
    return {_spelling(value): label for value, label in labels.items()} | dict(labels.items())


def _labelled(labels: dict[object, str | None], otherwise: Convert, value: object) -> Any:
    spelling = value if isinstance(value, str) and value in labels else _spelling(value)
    return labels[spelling] if spelling in labels else otherwise(value)


def quality_judge(quality: Quality) -> Callable[[Any], bool]:
    """A function that says whether a quality field's value makes its reading missing."""
    convert = converter(quality, "The quality")
    listed = set(map(_loose_spelling, quality.good or quality.bad))

    def is_bad(value: object) -> bool:
        found = _loose_spelling(convert(value) if convert else value) in listed
        return not found if quality.good else found

    return is_bad


def _loose_spelling(value: object) -> object:
    return _spelling(str(as_name(value)).strip().casefold())


def _connect_decimal(name: str, scale: int, value: Any) -> Any:
    """Two's complement, big-endian, in base64. Debezium sends a column with no fixed scale as {scale, value}."""
    if isinstance(value, int | float):
        return value
    if isinstance(value, str) and value.isdigit():
        # Four digits are valid base64 too, and would be read as a large negative number.
        raise BadValueError(
            f"{name} is {shown(value)}, a number as text and not base64. Remove `decimal`, which is for Debezium's "
            "`decimal.handling.mode=precise`."
        )
    places, digits = (value.get("scale"), value.get("value", "")) if isinstance(value, dict) else (scale, value)
    with contextlib.suppress(ValueError, TypeError, OverflowError):
        data = digits if isinstance(digits, bytes) else base64.b64decode(digits, validate=True)
        if data and type(places) is int and abs(places) <= MOST_DECIMAL_DIGITS:
            whole = int.from_bytes(data, signed=True)
            return whole / 10**places if places >= 0 else float(whole * 10**-places)
    raise BadValueError(
        f"{name} is {shown(value)}, which is not a Kafka Connect decimal in base64. If numbers come as text, remove "
        "`decimal`."
    )


def _binned(name: str, edges: list[float], states: tuple[str, ...], value: object) -> str | None:
    if math.isinf(number := read_number(name, value)):
        raise BadValueError(f"{name} is infinite. Send a finite number, or null if there is no reading.")
    return None if math.isnan(number) else states[bisect_right(edges, number)]
