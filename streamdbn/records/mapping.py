"""Users' own messages to standard flat records, as the config's `input` section describes."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pydantic_core

from streamdbn import limits
from streamdbn.config import Config, Input, Source
from streamdbn.documents import as_name
from streamdbn.errors import shown
from streamdbn.records.conversions import converter
from streamdbn.records.envelopes import Opener, UnusableError
from streamdbn.records.messages import Messages
from streamdbn.records.paths import Finder, Place, finder, opened, splitter
from streamdbn.records.rejections import Fault, Faults
from streamdbn.records.unpacked import Unpacked
from streamdbn.records.values import FLAGS, BadValueError

RECORDS_IN_MESSAGE = 50_000
UNPACKED_BYTES = 16 * limits.MIB  # a value that a message's records share is repeated in each
_TOO_MUCH = (
    f"The message holds more than {RECORDS_IN_MESSAGE:,} records, or more than {UNPACKED_BYTES // limits.MIB} MiB "
    "as flat records. Send fewer in each."
)
REASON_FOR = {"entity": "no_entity", "time": "bad_time"}  # any other field's fault is `bad_value`


class _Record(NamedTuple):
    fields: dict[str, Any]
    faults: list[Fault]


class Mapper:
    def __init__(self, config: Config) -> None:
        self._input = mapping = config.input or Input()
        self._opener, self._split = Opener(config), splitter(mapping.each)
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
        self._used = set(own)
        for name, source in [*mapping.variables.items(), *own.items()]:
            for path in (source and source.field) or [name]:
                self._used |= {path, path.partition(".")[0]}

    def _readings_finder(self) -> Finder:
        if narrow := self._input.narrow:
            sensor, value = _reader(narrow.name, "name", outward=True), _reader(narrow.value, "value")
            return lambda place: {str(as_name(sensor(place))): value(place)}
        return finder(self._input.readings or Source(), None)

    def unpack(self, messages: Messages) -> Unpacked:
        self._opener.start_batch()
        values: list[bytes] = []
        origins, faults = [], Faults()
        for index in range(len(messages.values)):
            for value, own_faults in self._encoded(messages, index):
                for fault in own_faults:
                    faults.add(len(values), *fault)
                values.append(value)
                origins.append(index)
        keys, timestamp = messages.keys, messages.timestamp
        records = Messages(
            values,
            messages.positions[origins],
            [self._opener.plain_key(keys[index]) for index in origins] if keys and self._input.entity is None else None,
            timestamp and (lambda record: timestamp(origins[record])),
        )
        return Unpacked(messages, records, np.array(origins, np.int64), faults)

    def _encoded(self, messages: Messages, index: int) -> list[tuple[bytes, list[Fault]]]:
        encoded, size = [], 0
        try:
            for fields, faults in self._records(messages, index):
                encoded.append((value := encode_record(fields), faults))
                if (size := size + len(value)) > UNPACKED_BYTES:
                    raise UnusableError("too_large", _TOO_MUCH)
        except UnusableError as error:
            return [(b"{}", [error.args])]
        except BadValueError as error:
            return [(b"{}", [("malformed", str(error))])]
        return encoded

    def _records(self, messages: Messages, index: int) -> list[_Record]:
        places = self._places(messages, index)
        records = [self._record(place, stamped=messages.timestamp is not None) for place in places]
        if messages.keys is None and self._input.entity is None:
            for record in filter(lambda record: record.fields.get("entity") is None, records):
                record.fields["entity"] = places[0].envelope.key()
        return list(self._merged(records)) if self._input.narrow and len(records) > 1 else records

    def _places(self, messages: Messages, index: int) -> list[Place]:
        envelope = self._opener.open(messages, index)
        places = list(islice(self._split(Place(envelope.message, envelope)), RECORDS_IN_MESSAGE + 1))
        if len(places) > RECORDS_IN_MESSAGE:
            raise UnusableError("too_large", _TOO_MUCH)
        if not places:
            where = f" at {_named(self._input.each, '')}. Check `input.each`" if self._input.each else ". Send one"
            raise UnusableError("malformed", f"The message holds no record{where}.")
        return places

    def _record(self, place: Place, stamped: bool) -> _Record:
        record = _Record({}, [])
        _fill(record, self._frame, place)
        for name, source in self._required.items():
            if name not in record.fields and not (name == "time" and stamped):
                missing = f"The message has no {name} at {_named(source, name)}. Send it, or change `input.{name}`."
                record.faults.append((REASON_FOR[name], missing))
        try:
            readings = opened(self._readings(place))
        except BadValueError as error:
            record.faults.append(("bad_value", str(error)))
            return record
        if type(readings) is dict:
            for name, value in readings.items():
                if name in self._unmapped:
                    record.fields[name] = value
                elif name not in self._used and name not in self._variables:
                    record.fields[name] = None
        elif readings is not None and not self._variables:
            problem = f"The readings are {shown(readings)}, not an object. Check `input.each` and `input.readings`."
            record.faults.append(("malformed", problem))
        _fill(record, self._variables, Place(readings, place.envelope, None, place.name))
        return record

    def _merged(self, records: list[_Record]) -> Iterator[_Record]:
        """Neighbouring narrow rows become one record where that loses nothing."""
        last = records[0]
        for record in records[1:]:
            if _can_merge(last, record):
                last.fields.update(record.fields)
            else:
                yield last
                last = record
        yield last


def _can_merge(first: _Record, second: _Record) -> bool:
    if first.faults or second.faults or "delete" in first.fields or FLAGS.keys() & second.fields:
        return False
    alike = all(first.fields.get(name) == second.fields.get(name) for name in ("entity", "time"))
    return alike and not any(name in first.fields for name in second.fields if name not in ("entity", "time"))


def _fill(record: _Record, readers: dict[str, Finder], place: Place) -> None:
    for name, read in readers.items():
        try:
            if (value := read(place)) is not None:
                record.fields[name] = value
        except BadValueError as error:
            record.faults.append((REASON_FOR.get(name, "bad_value"), str(error)))


def _reader(source: Source, name: str, outward: bool = False, states: tuple[str, ...] = ()) -> Finder:
    find, convert = finder(source, name, outward), converter(source, name, states)
    return (lambda place: None if (value := find(place)) is None else convert(value)) if convert else find


def _named(source: Source, default: str) -> str:
    return shown(source.jmespath or " and ".join(source.field) or default)


# Infinity must stay apart from null, and bytes that are not text must not stop the batch.
encode_record = partial(pydantic_core.to_json, fallback=str, inf_nan_mode="constants", bytes_mode="base64")
