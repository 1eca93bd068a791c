"""Finds values in messages: by dotted path, or by JMESPath for the shapes that a path cannot reach."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice, repeat
from typing import Any, NamedTuple

import pydantic_core

from streamdbn.codecs.codec import UndecodableError
from streamdbn.config import Source
from streamdbn.documents import as_name
from streamdbn.errors import shown
from streamdbn.ingest.values import BadValueError


class Envelopes(NamedTuple):
    """A batch's messages. The functions take a message's index."""

    messages: list[Any]
    key: Callable[[int], Any]
    headers: Callable[[int], Any]


class Place(NamedTuple):
    """A value within a message."""

    value: Any
    outer: "Place | None" = None  # the object that holds it
    name: str | None = None  # of the innermost member that a `*` stood for


class Places(NamedTuple):
    """Values within a batch's messages. Finding in them all at once keeps the loops out of Python."""

    values: list[Any]
    origins: Sequence[int]  # the index of each one's message
    envelopes: Envelopes
    outers: Callable[[], Sequence[Place | None]]  # seldom needed, and slow to make
    names: Sequence[str | None]


Unreadable = dict[int, str]  # by place: why its value cannot be read
Finder = Callable[[Places, Unreadable], list[Any]]  # None where there is no value that can be read

_ROOTS: dict[str, Finder] = {
    "$key": lambda places, unreadable: read_each(places.envelopes.key, places.origins, unreadable),
    "$headers": lambda places, _: list(map(places.envelopes.headers, places.origins)),
    "$message": lambda places, _: list(map(places.envelopes.messages.__getitem__, places.origins)),
    "$name": lambda places, _: list(places.names),
    "$file": lambda places, _: [None] * len(places.values),  # only a table's rows have one
}


def read_each(read: Callable[[Any], Any], values: Sequence[Any], unreadable: Unreadable) -> list[Any]:
    found: list[Any] = []
    remaining = iter(values)
    while len(found) < len(values):
        try:
            found.extend(map(read, remaining))
        except (BadValueError, UndecodableError) as error:
            unreadable.setdefault(len(found), str(error))
            found.append(None)
    return found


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


def _follow_all(values: list[Any], path: str) -> list[Any]:
    """The same as `follow`, a level at a time for as long as every value is an object."""
    step, dot, rest = path.partition(".")
    with contextlib.suppress(TypeError):
        inner = list(map(dict.get, values, repeat(step)))
        if not dot or not any(map(dict.__contains__, values, repeat(path))):
            return _follow_all(inner, rest) if dot else inner
    return list(map(follow, values, repeat(path)))


def finder(source: Source, default: str | None, outward: bool = False) -> Finder:
    """`default` is the field if the source names none. With `outward`, enclosing objects are searched too."""
    if source.constant is not None:
        return lambda places, _: [source.constant] * len(places.values)
    finders = [_at(path, outward) for path in source.field or ([default] if default and not source.jmespath else [])]
    find: Finder = (
        (lambda places, _: places.values) if not finders else finders[0] if len(finders) == 1 else _joined(finders)
    )
    return _searching(find, source.jmespath) if source.jmespath else find


def _at(path: str, outward: bool) -> Finder:
    root, _, rest = path.partition(".")
    if start := _ROOTS.get(root):
        return (lambda places, unreadable: _follow_all(start(places, unreadable), rest)) if rest else start

    def further_out(value: Any, place: Place | None) -> Any:
        while value is None and place:
            value, place = follow(place.value, path), place.outer
        return value

    def find(places: Places, unreadable: Unreadable) -> list[Any]:
        found = _follow_all(places.values, path)
        return list(map(further_out, found, places.outers())) if outward and None in found else found

    return find


def _join(*parts: Any) -> str | None:
    """Several fields as one, such as a date and a time of day."""
    return None if None in parts else " ".join(str(as_name(part)) for part in parts)


def _joined(finders: list[Finder]) -> Finder:
    return lambda places, unreadable: list(map(_join, *(find(places, unreadable) for find in finders)))


def _searching(find: Finder, expression: str) -> Finder:
    import jmespath

    search = jmespath.compile(expression).search

    def search_within(value: Any) -> Any:
        try:
            return None if value is None else search(opened(value))
        except (ValueError, TypeError, ArithmeticError, RecursionError) as error:
            raise BadValueError(
                f"The JMESPath {shown(expression)} fails on this message: {str(error)[:200]}. Mend one or the other."
            ) from None

    return lambda places, unreadable: read_each(search_within, find(places, unreadable), unreadable)


def fields_in(expression: str) -> set[str]:
    """The names of the fields that a JMESPath reads, at any depth."""
    import jmespath

    nodes: list[Any] = [jmespath.compile(expression).parsed]
    for node in nodes:
        nodes += [child for child in node["children"] if isinstance(child, dict)]
    return {node["value"] for node in nodes if node["type"] == "field"}


def splitter(each: Source | None, most: int) -> Callable[[Envelopes, Unreadable], Places]:
    """A function from messages to their records, at most so many of each.

    Arrays on the way are entered, and `*` is every member of an object.
    """
    find = finder(each, None) if each and (each.jmespath or "".join(each.field).startswith("$")) else None
    steps = each.field[0].split(".") if each and each.field and not find else []

    def split(envelopes: Envelopes, unreadable: Unreadable) -> Places:
        messages = envelopes.messages
        none = [None] * len(messages)
        whole = Places(messages, range(len(messages)), envelopes, lambda: none, none)
        if find:
            return walk_all(map(Place, find(whole, unreadable), map(Place, messages)), envelopes)
        if (records := _objects_at(messages, steps)) is not None:
            return whole._replace(values=records, outers=lambda: walk_all(map(Place, messages), envelopes).outers())
        return walk_all(map(Place, messages), envelopes)

    def walk_all(starts: Iterable[Place], envelopes: Envelopes) -> Places:
        found = [list(islice(_walk(start, steps), most)) for start in starts]
        values, outers, names = zip(*chain(*found), strict=True) if any(found) else ((), (), ())
        return Places(list(values), [k for k, own in enumerate(found) for _ in own], envelopes, lambda: outers, names)

    return split


def _objects_at(values: list[Any], steps: list[str]) -> list[Any] | None:
    """The same as `_walk`, a level at a time. None unless each value leads through objects to just one."""
    for step in steps:
        if step == "*" or set(map(type, values)) != {dict}:
            return None
        values = list(map(dict.get, values, repeat(step)))
    return values if set(map(type, values)) == {dict} else None


def _walk(place: Place, steps: list[str]) -> Iterator[Place]:
    value, outer, name = place
    value = opened(value)
    for item in value if type(value) is list else [value]:
        here = Place(item, outer, name)
        if not steps or type(item) is not dict:
            yield from [] if item is None else [here]
        elif steps[0] == "*":
            for member, inner in item.items():
                yield from _walk(Place(inner, here, member), steps[1:])
        else:
            yield from _walk(Place(item.get(steps[0]), here, name), steps[1:])
