"""Finds values in a message: by dotted path, or by JMESPath for the shapes that a path cannot reach."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import pydantic_core

from streamdbn.config import Source
from streamdbn.documents import as_name
from streamdbn.errors import shown
from streamdbn.records.values import BadValueError


class Envelope(NamedTuple):
    message: Any
    key: Callable[[], Any]
    headers: Callable[[], Any]


class Place(NamedTuple):
    """A value within a message."""

    value: Any
    envelope: Envelope
    outer: "Place | None" = None  # the object that holds it
    name: str | None = None  # of the innermost member that a `*` stood for


Finder = Callable[[Place], Any]

_ROOTS: dict[str, Finder] = {
    "$key": lambda place: place.envelope.key(),
    "$headers": lambda place: place.envelope.headers(),
    "$message": lambda place: place.envelope.message,
    "$name": lambda place: place.name,
}


def opened(value: Any) -> Any:
    """The object or array that a string holds as JSON. Any other value stays as it is."""
    if isinstance(value, str | bytes):
        with contextlib.suppress(ValueError):
            if isinstance(inner := pydantic_core.from_json(value), dict | list):
                return inner
    return value


def follow(value: Any, path: str) -> Any:
    """None if there is no such field. A field whose own name has dots is taken before a nested one."""
    while True:
        if type(value) is not dict:
            value = opened(value)
        if type(value) is dict and path in value:
            return value[path]
        step, dot, path = path.partition(".")
        if type(value) is list and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        elif type(value) is dict and dot:
            value = value.get(step)
        else:
            return None
        if not dot:
            return value


def finder(source: Source, default: str | None, outward: bool = False) -> Finder:
    """`default` is the field if the source names none. With `outward`, enclosing objects are searched too."""
    if source.constant is not None:
        return lambda place: source.constant
    finders = [_at(path, outward) for path in source.field or ([default] if default and not source.jmespath else [])]
    find: Finder = (lambda place: place.value) if not finders else finders[0] if len(finders) == 1 else _joined(finders)
    return _searching(find, source.jmespath) if source.jmespath else find


def _at(path: str, outward: bool) -> Finder:
    root, _, rest = path.partition(".")
    if start := _ROOTS.get(root):
        return (lambda place: follow(start(place), rest)) if rest else start
    if not outward:
        return lambda place: follow(place.value, path)

    def find(place: Place) -> Any:
        while (value := follow(place.value, path)) is None and place.outer:
            place = place.outer
        return value

    return find


def join(values: Iterable[Any]) -> str | None:
    """Several fields as one, such as a date and a time of day."""
    parts = list(values)
    return None if None in parts else " ".join(str(as_name(part)) for part in parts)


def _joined(finders: list[Finder]) -> Finder:
    return lambda place: join(find(place) for find in finders)


def _searching(find: Finder, expression: str) -> Finder:
    import jmespath

    search = jmespath.compile(expression).search

    def find_within(place: Place) -> Any:
        try:
            return search(opened(find(place)))
        except (ValueError, TypeError, ArithmeticError, RecursionError) as error:
            raise BadValueError(
                f"The JMESPath {shown(expression)} fails on this message: {str(error)[:200]}. Mend one or the other."
            ) from None

    return find_within


def splitter(each: Source | None) -> Callable[[Place], Iterator[Place]]:
    """A function from a message to its records. Arrays on the way are entered, and `*` is every member of an object."""
    if each and (each.jmespath or "".join(each.field).startswith("$")):
        find = finder(each, None)
        return lambda place: _walk(Place(find(place), place.envelope, place), [])
    steps = each.field[0].split(".") if each and each.field else []
    return lambda place: _walk(place, steps)


def _walk(place: Place, steps: list[str]) -> Iterator[Place]:
    value, envelope, outer, name = place
    value = opened(value)
    for item in value if type(value) is list else [value]:
        here = Place(item, envelope, outer, name)
        if not steps or type(item) is not dict:
            yield from [] if item is None else [here]
        elif steps[0] == "*":
            for member, inner in item.items():
                yield from _walk(Place(inner, envelope, here, member), steps[1:])
        else:
            yield from _walk(Place(item.get(steps[0]), envelope, here, name), steps[1:])
