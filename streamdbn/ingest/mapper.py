"""Users' own messages to standard flat records, as the config's `input` section describes."""

import logging
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from streamdbn import limits
from streamdbn.config import Config, Input, Source
from streamdbn.documents import as_name
from streamdbn.errors import shown
from streamdbn.ingest.conversions import converter
from streamdbn.ingest.envelopes import Opener
from streamdbn.ingest.messages import Messages
from streamdbn.ingest.parsing import Record, encode_record
from streamdbn.ingest.paths import Finder, Places, Problems, fields_in, finder, opened, read_each, splitter
from streamdbn.ingest.rejections import Fault, Faults
from streamdbn.ingest.unpacked import Unpacked
from streamdbn.ingest.values import FLAGS

log = logging.getLogger("streamdbn")

RECORDS_IN_MESSAGE = 50_000
UNPACKED_BYTES = 16 * limits.MIB  # a value that a message's records share is repeated in each
_TOO_MUCH = (
    f"The message holds more than {RECORDS_IN_MESSAGE:,} records, or more than {UNPACKED_BYTES // limits.MIB} MiB "
    "as flat records. Send fewer in each."
)
REASON_FOR = {"entity": "no_entity", "time": "bad_time"}  # any other field's fault is `bad_value`
_RECORDS_BEFORE_WARNING = 1000
_BYTES_AT_ONCE = 64 * 1024  # of messages, so that their objects are made, read and freed within the CPU's cache


class Mapper:
    def __init__(self, config: Config) -> None:
        self._input = mapping = config.input or Input()
        self._opener, self._split = Opener(config), splitter(mapping.each, RECORDS_IN_MESSAGE + 1)
        own = {"entity": mapping.entity, "time": mapping.time, "reset": mapping.reset, "delete": mapping.delete}
        self._frame = {name: _reader(source or Source(), name, name not in FLAGS) for name, source in own.items()}
        self._required = {name: source for name, source in own.items() if source and name in REASON_FOR}
        self._variables = {
            name: _reader(source, name, states=config.model.variables[name].states)
            for name, source in mapping.variables.items()
        }
        self._unmapped = set(config.model.variables) - set(mapping.variables)
        self._readings = self._readings_finder()
        # What the mapping reads is not reported as an unknown field.
        self._used = {*own, *mapping.variables}
        for name, source in [*mapping.variables.items(), *own.items()]:
            for path in (source and source.field) or [name]:
                self._used |= {path, path.partition(".")[0]}
            self._used |= fields_in(source.jmespath) if source and source.jmespath else set()
        self._unseen, self._looked_in = dict(mapping.variables), 0

    def _readings_finder(self) -> Finder:
        if not (narrow := self._input.narrow):
            return finder(self._input.readings or Source(), None)
        sensor, value = _reader(narrow.name, "name", outward=True), _reader(narrow.value, "value")
        return lambda places, problems: [
            {str(as_name(name)): own}
            for name, own in zip(sensor(places, problems), value(places, problems), strict=True)
        ]

    def unpack(self, messages: Messages) -> Unpacked:
        self._opener.start_batch()
        values: list[Record] = []
        origins: list[int] = []
        faults, sizes = Faults(), np.cumsum(list(map(len, messages.values))) // _BYTES_AT_ONCE
        for start, end in pairwise([*np.flatnonzero(np.diff(sizes, prepend=-1)).tolist(), len(sizes)]):
            own_values, own_origins, own_faults = self._unpack_part(messages.part(start, end))
            faults.update({len(values) + record: fault for record, fault in own_faults.items()})
            values += own_values
            origins += map(start.__add__, own_origins)
        keys, timestamp = messages.keys, messages.timestamp
        records = Messages(
            values,
            messages.positions[origins],
            [self._opener.plain_key(keys[index]) for index in origins] if keys and self._input.entity is None else None,
            timestamp and (lambda record: timestamp(origins[record])),
        )
        return Unpacked(messages, records, np.array(origins, np.int64), faults)

    def _unpack_part(self, messages: Messages) -> tuple[list[Record], Sequence[int], Faults]:
        """The records, each one's message, and their faults. A message that cannot be used has one empty record."""
        unusable, problems, faults = Faults(), Problems(), Faults()
        places = self._split(self._opener.open(messages, unusable), problems)
        _blame(unusable, problems, "malformed")
        records = self._records(messages, places, faults)
        if not unusable and places.origins == range(len(messages.values)):
            return records, places.origins, faults
        kept: list[Record] = []
        origins, all_faults = list[int](), Faults()
        for index, (start, end) in enumerate(
            pairwise(np.searchsorted(places.origins, range(len(messages.values) + 1)).tolist())
        ):
            own = [(records[k], faults.get(k)) for k in range(start, end)]
            for value, fault in [({}, unusable[index])] if index in unusable else self._settled(own):
                all_faults.update({len(kept): fault} if fault else {})
                kept.append(value)
                origins.append(index)
        return kept, origins, all_faults

    def _settled(self, records: list[tuple[Record, Fault | None]]) -> list[tuple[Record, Fault | None]]:
        """Of one message."""
        if not records:
            where = f" at {_named(self._input.each, '')}. Check `input.each`" if self._input.each else ". Send one"
            return [({}, ("malformed", f"The message holds no record{where}."))]
        if len(records) == 1:
            return records
        settled = list(_merged(records)) if self._input.narrow else records
        sizes = accumulate(len(encode_record(record)) for record, _ in settled)
        if len(records) > RECORDS_IN_MESSAGE or any(size > UNPACKED_BYTES for size in sizes):
            return [({}, ("too_large", _TOO_MUCH))]
        return settled

    def _records(self, messages: Messages, places: Places, faults: Faults) -> list[Record]:
        problems = Problems()
        readings = [own if type(own) is dict else opened(own) for own in self._readings(places, problems)]
        _blame(faults, problems, "bad_value")
        records = self._unmapped_fields(readings, faults)
        _fill(records, self._frame, places, faults)
        _fill(records, self._variables, places._replace(values=readings), faults)
        if self._unseen:
            self._watch_for_variables(records)
        for name, source in self._required.items():
            if name != "time" or messages.timestamp is None:
                missing = f"The message has no {name} at {_named(source, name)}. Send it, or change `input.{name}`."
                _blame(faults, {k: missing for k, record in enumerate(records) if name not in record}, REASON_FOR[name])
        if messages.keys is None and self._input.entity is None:
            for record, origin in zip(records, places.origins, strict=True):
                if "entity" not in record:
                    record["entity"] = places.envelopes.key(origin)
        return records

    def _watch_for_variables(self, records: list[Record]) -> None:
        """A mistyped path would otherwise pass as a sensor that never reports."""
        seen, self._looked_in = set[str]().union(*records), self._looked_in + len(records)
        self._unseen = {name: source for name, source in self._unseen.items() if name not in seen}
        if self._looked_in >= _RECORDS_BEFORE_WARNING:
            for name, source in self._unseen.items():
                log.warning(
                    "No record so far has a value at %s. Check `input.variables.%s`.", _named(source, name), name
                )
            self._unseen = {}

    def _unmapped_fields(self, readings: list[Any], faults: Faults) -> list[Record]:
        """Those that are variables keep their values, and unknown ones only their names."""
        records = [
            own.copy() if type(own) is dict else self._no_fields(own, k, faults) for k, own in enumerate(readings)
        ]
        others = set[str]().union(*records) - self._unmapped
        for name in others & self._used:
            for record in records:
                record.pop(name, None)
        if others - self._used:
            for record in records:
                record.update(dict.fromkeys(record.keys() - self._unmapped))
        return records

    def _no_fields(self, readings: Any, record: int, faults: Faults) -> Record:
        if readings is not None and not self._variables:
            problem = f"The readings are {shown(readings)}, not an object. Check `input.each` and `input.readings`."
            faults.add(record, "malformed", problem)
        return {}


def _merged(records: list[tuple[Record, Fault | None]]) -> Iterator[tuple[Record, Fault | None]]:
    """Neighbouring narrow rows become one record where that loses nothing."""
    last, last_fault = records[0]
    for record, fault in records[1:]:
        if not (fault or last_fault) and _can_merge(last, record):
            last.update(record)
        else:
            yield last, last_fault
            last, last_fault = record, fault
    yield last, last_fault


def _can_merge(first: Record, second: Record) -> bool:
    if "delete" in first or FLAGS.keys() & second:
        return False
    alike = all(first.get(name) == second.get(name) for name in ("entity", "time"))
    return alike and not any(name in first for name in second if name not in ("entity", "time"))


def _blame(faults: Faults, problems: Problems, reason: str) -> None:
    for record, problem in problems.items():
        faults.add(record, reason, problem)


def _fill(records: list[Record], readers: dict[str, Finder], places: Places, faults: Faults) -> None:
    for name, read in readers.items():
        problems = Problems()
        values = read(places, problems)
        _blame(faults, problems, REASON_FOR.get(name, "bad_value"))
        if values.count(None) == len(values):
            continue
        for record, value in zip(records, values, strict=True):
            if value is not None:
                record[name] = value


def _reader(source: Source, name: str, outward: bool = False, states: tuple[str, ...] = ()) -> Finder:
    find, convert = finder(source, name, outward), converter(source, name, states)
    if convert is None:
        return find
    return lambda places, problems: read_each(
        lambda value: None if value is None else convert(value), find(places, problems), problems
    )


def _named(source: Source, default: str) -> str:
    return shown(source.jmespath or " and ".join(source.field) or default)
