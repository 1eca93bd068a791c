"""Users' own messages to standard flat records, as the config's `input` section describes."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate, compress, pairwise
from typing import Any, NamedTuple

import numpy as np

from streamdbn import limits
from streamdbn.config import Config, Input, Source
from streamdbn.config.mapping import Quality
from streamdbn.documents import as_name
from streamdbn.errors import shown, suggest
from streamdbn.ingest.clock_formats import added
from streamdbn.ingest.conversions import Convert, converter, quality_judge
from streamdbn.ingest.envelopes import Opener
from streamdbn.ingest.messages import Messages
from streamdbn.ingest.parsing import Record, encode_record
from streamdbn.ingest.paths import Finder, Places, Unreadable, fields_in, finder, opened, read_each, splitter
from streamdbn.ingest.rejections import Grounds, Rejections
from streamdbn.ingest.unpacked import Unpacked
from streamdbn.ingest.values import FLAGS

log = logging.getLogger("streamdbn")

RECORDS_IN_MESSAGE = 50_000
UNPACKED_BYTES = 16 * limits.MIB  # a value that a message's records share is repeated in each
_TOO_MUCH = Grounds(
    "too_large",
    f"The message holds more than {RECORDS_IN_MESSAGE:,} records, or more than {UNPACKED_BYTES // limits.MIB} MiB "
    "as flat records. Send fewer in each.",
)
REASON_FOR = {"entity": "no_entity", "time": "bad_time"}  # for any other field it is `bad_value`
_NO_SENSOR = str(None)  # the name in a narrow row that has none
_RECORDS_BEFORE_WARNING = 1000
_FEW_UNKNOWN_FIELDS = 8  # so few are quicker to look for in every record than each record is to look through
_BYTES_AT_ONCE = 64 * 1024  # of messages, so that their objects are made, read and freed within the CPU's cache


class _Flat(NamedTuple):
    record: Record
    grounds: Grounds | None = None  # if it is rejected


class Mapper:
    """Owns the `input` section, compiled to functions that each find one field in a whole batch of messages."""

    def __init__(self, config: Config, counts: Counter[str]) -> None:
        self._input = mapping = config.input or Input()
        self._counts = counts
        self._opener = Opener(config)
        self._split = splitter(mapping.each, RECORDS_IN_MESSAGE + 1)
        own = {"entity": mapping.entity, "time": mapping.time, "reset": mapping.reset, "delete": mapping.delete}
        self._frame = {name: _reader(source or Source(), name, name not in FLAGS) for name, source in own.items()}
        self._required = {name: source for name, source in own.items() if source and name in REASON_FOR}
        self._variables = {
            name: self._variable_reader(source, name, config.model.variables[name].states)
            for name, source in mapping.variables.items()
        }
        self._unmapped = set(config.model.variables) - set(mapping.variables)
        self._readings = self._readings_finder()
        self._bad_quality = mapping.quality and _quality_reader(mapping.quality)
        self._sensors = _sensors_read(config) if mapping.narrow else None
        # What the mapping reads is not reported as an unknown field.
        self._used = {*own, *mapping.variables}
        for source in mapping.sources:
            self._used |= _fields_read(source)
        # An attribute is sent once, if at all.
        self._unseen = {
            name: each for name, each in mapping.variables.items() if not config.model.variables[name].static
        }
        self._looked_in = 0
        self._strangers: set[str] = set()  # the unused sensors that have been named in a warning

    def _variable_reader(self, source: Source, name: str, states: tuple[str, ...]) -> Finder:
        read = _reader(source, name, states=states)
        if source.quality is None:
            return read
        is_bad = _quality_reader(source.quality)

        def read_if_good(places: Places, unreadable: Unreadable) -> list[Any]:
            values = list(read(places, unreadable))
            for record in compress(range(len(values)), is_bad(places, unreadable)):
                values[record] = None
                unreadable.pop(record, None)
                self._counts["bad_quality"] += 1
            return values

        return read_if_good

    def _readings_finder(self) -> Finder:
        if not (narrow := self._input.narrow):
            return finder(self._input.readings or Source(), None)
        sensor = _reader(narrow.name, "name", outward=True)
        value = _reader(narrow.value, "value")
        return lambda places, unreadable: [
            {name if type(name) is str else str(as_name(name)): own}
            for name, own in zip(sensor(places, unreadable), value(places, unreadable), strict=True)
        ]

    def has_schemas_for(self, messages: Messages) -> bool:
        return self._opener.has_schemas_for(messages)

    def unpack(self, messages: Messages) -> Unpacked:
        self._opener.start_batch()
        values: list[Record] = []
        origins: list[int] = []
        rejections = Rejections()
        sizes = np.cumsum(list(map(len, messages.values))) // _BYTES_AT_ONCE
        for start, end in pairwise([*np.flatnonzero(np.diff(sizes, prepend=-1)).tolist(), len(sizes)]):
            own_values, own_origins, own_rejections = self._unpack_part(messages.part(start, end))
            rejections.update({len(values) + record: grounds for record, grounds in own_rejections.items()})
            values += own_values
            origins += map(start.__add__, own_origins)
        keys = messages.keys
        timestamp = messages.timestamp
        records = Messages(
            values,
            messages.positions[origins],
            [self._opener.plain_key(keys[index]) for index in origins] if keys and self._input.entity is None else None,
            timestamp and (lambda record: timestamp(origins[record])),
        )
        return Unpacked(messages, records, np.array(origins, np.int64), rejections)

    def _unpack_part(self, messages: Messages) -> tuple[list[Record], Sequence[int], Rejections]:
        """The records, each one's message, and the rejections. A message that cannot be used has one empty record."""
        unusable = Rejections()  # by message
        unreadable = Unreadable()
        places = self._split(self._opener.open(messages, unusable), unreadable)
        _reject(unusable, unreadable, "malformed")
        rejections = Rejections()
        readings = self._find_readings(places, rejections)
        records = self._records(messages, places, readings, rejections)
        unused = self._of_unused_sensors(readings, records)
        if not unusable and not unused and places.origins == range(len(messages.values)):
            return records, places.origins, rejections
        flats: list[_Flat] = []
        origins: list[int] = []
        bounds = np.searchsorted(places.origins, range(len(messages.values) + 1)).tolist()
        for index, (start, end) in enumerate(pairwise(bounds)):
            if grounds := unusable.get(index) or self._wrong_count(end - start):
                own = [_Flat({}, grounds)]
            else:
                own = self._settled(
                    [_Flat(records[k], rejections.get(k)) for k in range(start, end) if k not in unused]
                )
            flats += own
            origins += [index] * len(own)
        rejections = Rejections({k: flat.grounds for k, flat in enumerate(flats) if flat.grounds})
        return [flat.record for flat in flats], origins, rejections

    def _wrong_count(self, records: int) -> Grounds | None:
        """Of the records in one message."""
        if not records:
            where = f" at {_named(self._input.each, '')}. Check `input.each`" if self._input.each else ". Send one"
            return Grounds("malformed", f"The message holds no record{where}.")
        return _TOO_MUCH if records > RECORDS_IN_MESSAGE else None

    def _settled(self, flats: list[_Flat]) -> list[_Flat]:
        """Of one message."""
        if len(flats) <= 1:
            return flats
        settled = list(_merged(flats)) if self._input.narrow else flats
        sizes = accumulate(len(encode_record(flat.record)) for flat in settled)
        return [_Flat({}, _TOO_MUCH)] if any(size > UNPACKED_BYTES for size in sizes) else settled

    def _find_readings(self, places: Places, rejections: Rejections) -> list[Any]:
        """For each record, the object that holds them. Those of bad quality are null."""
        unreadable = Unreadable()
        readings = [own if type(own) is dict else opened(own) for own in self._readings(places, unreadable)]
        if self._bad_quality:
            for record in compress(range(len(readings)), self._bad_quality(places, unreadable)):
                readings[record] = dict.fromkeys(readings[record]) if type(readings[record]) is dict else {}
                unreadable.pop(record, None)
                self._counts["bad_quality"] += 1
        _reject(rejections, unreadable, "bad_value")
        return readings

    def _of_unused_sensors(self, readings: list[Any], records: list[Record]) -> set[int]:
        """The narrow rows that are no concern of the model's, whatever they hold. They are counted, not rejected."""
        if self._sensors is None or set[str]().union(*readings) <= self._sensors:
            return set()
        unused = set()
        for index, (sensor,) in enumerate(readings):
            if sensor not in self._sensors and sensor != _NO_SENSOR and not _has_flag(records[index]):
                unused.add(index)
                self._name_stranger(sensor)
        self._counts["unknown_fields"] += len(unused)
        return unused

    def _name_stranger(self, sensor: str) -> None:
        if sensor not in self._strangers and len(self._strangers) < limits.UNKNOWN_FIELDS:
            self._strangers.add(sensor)
            log.warning("Ignoring the rows of the sensor %s. %s", shown(sensor), suggest(sensor, self._sensors or ()))

    def _records(self, messages: Messages, places: Places, readings: list[Any], rejections: Rejections) -> list[Record]:
        records = self._unmapped_fields(readings, rejections)
        _fill(records, self._frame, places, rejections)
        _fill(records, self._variables, places._replace(values=readings), rejections)
        if self._unseen:
            self._watch_for_variables(records)
        for name, source in self._required.items():
            if name != "time" or messages.timestamp is None:
                missing = f"The message has no {name} at {_named(source, name)}. Send it, or change `input.{name}`."
                _reject(
                    rejections, {k: missing for k, record in enumerate(records) if name not in record}, REASON_FOR[name]
                )
        if messages.keys is None and self._input.entity is None:
            for record, origin in zip(records, places.origins, strict=True):
                if "entity" not in record:
                    record["entity"] = places.envelopes.key(origin)
        return records

    def _watch_for_variables(self, records: list[Record]) -> None:
        """A mistyped path would otherwise pass as a sensor that never reports."""
        seen = set[str]().union(*records)
        self._looked_in += len(records)
        self._unseen = {name: source for name, source in self._unseen.items() if name not in seen}
        if self._looked_in >= _RECORDS_BEFORE_WARNING:
            for name, source in self._unseen.items():
                log.warning(
                    "No record so far has a value at %s. Check `input.variables.%s`.", _named(source, name), name
                )
            self._unseen = {}

    def _unmapped_fields(self, readings: list[Any], rejections: Rejections) -> list[Record]:
        """Those that are variables keep their values, and unknown ones only their names."""
        records = [
            own.copy() if type(own) is dict else self._no_fields(own, k, rejections) for k, own in enumerate(readings)
        ]
        others = set[str]().union(*records) - self._unmapped
        for name in others & self._used:
            for record in records:
                record.pop(name, None)
        unknown = others - self._used
        if len(unknown) > _FEW_UNKNOWN_FIELDS:
            for record in records:
                record.update(dict.fromkeys(record.keys() - self._unmapped))
            return records
        for name in unknown:
            for record in records:
                if name in record:
                    record[name] = None
        return records

    def _no_fields(self, readings: Any, record: int, rejections: Rejections) -> Record:
        if readings is not None and not self._variables:
            message = f"The readings are {shown(readings)}, not an object. Check `input.each` and `input.readings`."
            rejections.add(record, "malformed", message)
        return {}


def _merged(flats: list[_Flat]) -> Iterator[_Flat]:
    """Neighbouring narrow rows become one record where that loses nothing."""
    last = flats[0]
    for flat in flats[1:]:
        if not (flat.grounds or last.grounds) and _can_merge(last.record, flat.record):
            last.record.update(flat.record)
        else:
            yield last
            last = flat
    yield last


def _has_flag(record: Record) -> bool:
    return any(map(record.get, FLAGS))


def _can_merge(first: Record, second: Record) -> bool:
    if "delete" in first or FLAGS.keys() & second:
        return False
    alike = all(first.get(name) == second.get(name) for name in ("entity", "time"))
    return alike and not any(name in first for name in second if name not in ("entity", "time"))


def _reject(rejections: Rejections, unreadable: Unreadable, reason: str) -> None:
    for record, message in unreadable.items():
        rejections.add(record, reason, message)


def _fill(records: list[Record], readers: dict[str, Finder], places: Places, rejections: Rejections) -> None:
    for name, read in readers.items():
        unreadable = Unreadable()
        values = read(places, unreadable)
        _reject(rejections, unreadable, REASON_FOR.get(name, "bad_value"))
        if values.count(None) == len(values):
            continue
        for record, value in zip(records, values, strict=True):
            if value is not None:
                record[name] = value


def _reader(source: Source, name: str, outward: bool = False, states: tuple[str, ...] = ()) -> Finder:
    if source.otherwise:
        usual = _reader(source.model_copy(update={"otherwise": None}), name, outward)
        return _either(usual, _reader(source.otherwise, name, outward))
    read = _converting(finder(source, name, outward), converter(source, name, states))
    if source.plus is None:
        return read
    elapsed = _reader(source.plus, "plus")
    unit = source.plus.unit
    return lambda places, unreadable: read_each(
        lambda pair: added(pair[0], pair[1], unit),
        list(zip(read(places, unreadable), elapsed(places, unreadable), strict=True)),
        unreadable,
    )


def _either(usual: Finder, other: Finder) -> Finder:
    def read(places: Places, unreadable: Unreadable) -> list[Any]:
        values = list(usual(places, unreadable))
        lacking = [record for record, value in enumerate(values) if value is None and record not in unreadable]
        if lacking:
            causes = Unreadable()
            others = other(places, causes)
            for record in lacking:
                values[record] = others[record]
            unreadable.update({record: causes[record] for record in lacking if record in causes})
        return values

    return read


def _converting(find: Finder, convert: Convert | None) -> Finder:
    if convert is None:
        return find
    return lambda places, unreadable: read_each(
        lambda value: None if value is None else convert(value), find(places, unreadable), unreadable
    )


def _quality_reader(quality: Quality) -> Finder:
    """Finds whether each record's quality is bad."""
    return _converting(finder(quality, "quality", outward=True), quality_judge(quality))


def _fields_read(source: Source) -> set[str]:
    fields = {*source.field, *(path.partition(".")[0] for path in source.field)}
    return fields | fields_in(source.jmespath) if source.jmespath else fields


def _sensors_read(config: Config) -> set[str]:
    """The names in narrow rows that set a variable."""
    mapped = config.input.variables if config.input else {}
    sensors = set()
    for name, variable in config.model.variables.items():
        if variable.reported:
            sensors |= _fields_read(mapped.get(name, Source())) or {name}
    return sensors


def _named(source: Source, default: str) -> str:
    return shown(source.jmespath or " and ".join(source.field) or default)
