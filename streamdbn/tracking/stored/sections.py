"""The optional sections of a stored row. Each is found by its name, so the config may gain and lose them."""

import zlib
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from streamdbn.arrays import Bytes, Ints, Record, Records, int_fields
from streamdbn.config import Config
from streamdbn.errors import ConfigError, shown
from streamdbn.native.jit import inline, viewing
from streamdbn.native.lanes import bits_of, float_of
from streamdbn.native.varints import LONGEST_VARINT, get_varint, put_varint
from streamdbn.tracking.cache import ALERT_STATUS, ENTITY, KEPT_EVENT, EntityCache, fallback_slot
from streamdbn.tracking.signals.surprise import remembered_parts
from streamdbn.tracking.signals.thinning import compared_paths
from streamdbn.tracking.stored.checkpoints import DAMAGED


class Place(IntEnum):
    """Where a section's values are in the cache."""

    ENTITY = 0
    ALERTS = 1
    PUBLISHED = 2
    CHECKPOINT_SCORES = 3
    FALLBACK_SCORES = 4
    KEPT_EVENTS = 5


_SECTION = int_fields("tag", "place", "start", "length", "optional", "in_front")
_ALERT_WORDS = ALERT_STATUS.itemsize // 8
_EVENT_WORDS = KEPT_EVENT.itemsize // 8
_RESOLVING_WORDS = 5  # it has no drivers
# These change only with the checkpoint or the edition, so they go in the front of a row.
_FRONT = (Place.CHECKPOINT_SCORES, Place.FALLBACK_SCORES, Place.KEPT_EVENTS)


class Section(NamedTuple):
    place: Place
    start: int
    length: int
    optional: bool = False  # it is left out while its first value is 0


Words = tuple[Ints, Ints, Ints, Ints, Ints, Ints]  # the cache's arrays as rows of integers, by Place


def words_of(cache: EntityCache) -> Words:
    entities = cache.entities.view(np.int64).reshape(len(cache.entities), -1)
    scores = cache.scores.view(np.int64)
    rows, alerts, _ = cache.kept_events.shape
    events = cache.kept_events.view(np.int64).reshape(rows, 2 * _EVENT_WORDS * alerts)
    return entities, cache.alerts.view(np.int64), cache.published, scores, scores, events


def _entity_fields(first: str, length: int = 1, optional: bool = False) -> Section:
    return Section(Place.ENTITY, (ENTITY.names or ()).index(first), length, optional)


def list_sections(config: Config, alerts: Sequence[str]) -> Records:
    """`alerts` are the config's, and then those that it no longer has."""
    sections = {}
    if any(alert.after for alert in config.alerts.values()):
        sections["heard"] = _entity_fields("heard")
    if alerts:
        sections["judged"] = _entity_fields("judged")
    for k, name in enumerate(alerts):
        sections[f"alert {name}"] = Section(Place.ALERTS, k * _ALERT_WORDS, _ALERT_WORDS, name not in config.alerts)
    if config.publish.min_change:
        paths = compared_paths(config)
        sections[f"published {' '.join(map('.'.join, paths))}"] = Section(Place.PUBLISHED, 0, 1 + len(paths))
    for prefix, place in [("", Place.CHECKPOINT_SCORES), ("fallback ", Place.FALLBACK_SCORES)]:
        start = 0
        for name, width in remembered_parts(config).items():
            sections[prefix + name] = Section(place, start, width)
            start += width
    for k, name in enumerate(config.alerts):
        first = 2 * k * _EVENT_WORDS
        sections[f"resolved {name}"] = Section(Place.KEPT_EVENTS, first, _RESOLVING_WORDS, optional=True)
        sections[f"fired {name}"] = Section(Place.KEPT_EVENTS, first + _EVENT_WORDS, _EVENT_WORDS, optional=True)
    sections["late"] = _entity_fields("late_count", 3, optional=True)
    sections["upload"] = _entity_fields("missing", 2, optional=True)
    for name in ("waiting", "debt", "passes"):
        sections[name] = _entity_fields(name, optional=True)
    names: dict[int, str] = {}
    for name in sections:
        twin = names.setdefault(zlib.crc32(name.encode()), name)
        if twin != name:
            raise ConfigError(f"{shown(name)} and {shown(twin)} would be stored under one tag. Rename one of them.")
    return np.array([(tag, *sections[name], sections[name].place in _FRONT) for tag, name in names.items()], _SECTION)


def most_section_bytes(sections: Records) -> int:
    return int((2 + sections["length"]).sum()) * LONGEST_VARINT


@inline
def _applies(cache: EntityCache, row: int, section: Record) -> bool:
    entity = cache.entities[row]
    if section.place == Place.CHECKPOINT_SCORES:
        return bool(entity.has_checkpoint)
    if section.place == Place.FALLBACK_SCORES:
        return bool(entity.has_fallback and cache.fallbacks[row].has_checkpoint)
    return True


@viewing
def _values(cache: EntityCache, words: Words, row: int, section: Record) -> Ints:
    index = row
    if section.place == Place.CHECKPOINT_SCORES:
        index = cache.order[row, 0]
    elif section.place == Place.FALLBACK_SCORES:
        index = fallback_slot(cache, row)
    values: Ints = words[section.place][index]
    return values[section.start : section.start + section.length]


@inline
def pack_sections(
    sections: Records, cache: EntityCache, words: Words, row: int, in_front: bool, data: Bytes, at: int
) -> int:
    for section in sections:
        if section.in_front != in_front:
            continue
        values = _values(cache, words, row, section)
        if not _applies(cache, row, section) or (section.optional and not values[0]):
            continue
        at = put_varint(data, at, section.tag)
        at = put_varint(data, at, section.length)
        for value in values:
            at = put_varint(data, at, value)
    return at


@inline
def _find(sections: Records, tag: int, length: int, expected: int) -> int:
    """Its index, or their count if the config no longer has it. They usually come in order."""
    for k in range(len(sections)):
        index = (expected + k) % len(sections)
        if sections[index].tag == tag and sections[index].length == length:
            return index
    return len(sections)


@inline
def unpack_sections(sections: Records, cache: EntityCache, words: Words, row: int, data: Bytes, at: int) -> int:
    """To the end of the data."""
    expected = 0
    while at < len(data):
        tag, at = get_varint(data, at)
        length, at = get_varint(data, at)
        if not 0 < length <= len(data) - at:
            return DAMAGED
        index = _find(sections, tag, length, expected)
        for k in range(length):
            value, at = get_varint(data, at)
            if index < len(sections):
                _values(cache, words, row, sections[index])[k] = value
        expected = index + 1
    return at


@inline
def pack_scores(sections: Records, cache: EntityCache, slot: int, data: Bytes, at: int) -> int:
    """The sections that go with the checkpoint of a page."""
    for section in sections:
        if section.place == Place.CHECKPOINT_SCORES:
            at = put_varint(data, at, section.tag)
            at = put_varint(data, at, section.length)
            for k in range(section.start, section.start + section.length):
                at = put_varint(data, at, bits_of(cache.scores[slot, k]))
    return at


@inline
def unpack_scores(sections: Records, cache: EntityCache, slot: int, data: Bytes, at: int) -> int:
    """To the end of the data."""
    while at < len(data):
        tag, at = get_varint(data, at)
        length, at = get_varint(data, at)
        if not 0 < length <= len(data) - at:
            return DAMAGED
        index = _find(sections, tag, length, 0)
        for k in range(length):
            value, at = get_varint(data, at)
            if index < len(sections) and sections[index].place == Place.CHECKPOINT_SCORES:
                cache.scores[slot, sections[index].start + k] = float_of(value)
    return at
