"""A batch of messages to evidence columns, and a fault for each record that cannot be used."""

import contextlib
import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamdbn import limits
from streamdbn.arrays import Floats, Ints
from streamdbn.config import Time
from streamdbn.errors import listed, shown
from streamdbn.ingest.messages import Messages as Messages
from streamdbn.ingest.parsing import Fields, Loose, Parser
from streamdbn.ingest.rejections import Faults
from streamdbn.ingest.times import UNREADABLE, TimeReader
from streamdbn.ingest.values import BadValueError, read_state
from streamdbn.native.jit import entry
from streamdbn.tape.evidence import Columns, Rules, screen
from streamdbn.tracking.state import DELETE, RESET, Batch

_KEYING = "Key the messages by entity, in UTF-8, or set `input.entity`, which re-keys the stream."
_USABLE, _EMPTY = -1, -2


class Decoded(NamedTuple):
    entities: list[str]
    batch: Batch
    faults: Faults
    fields: Fields


@entry
def _screen_all(rules: Rules, evidence: Floats, verdicts: Ints) -> tuple[int, int]:
    """Blanks missing readings. A record's verdict is its first bad column. Counts usable and blanked readings."""
    usable = blanked = 0
    for record in range(len(evidence)):
        verdict = _EMPTY
        for column in range(len(rules.states)):
            value = evidence[record, column]
            if math.isnan(value):
                continue
            screened = value if rules.states[column] else screen(rules, column, value)
            if math.isnan(screened):
                evidence[record, column], blanked = screened, blanked + 1
            elif verdict < 0:
                verdict, usable = column if math.isinf(screened) else _USABLE, usable + 1
        verdicts[record] = verdict
    return usable, blanked


class Decoder:
    def __init__(self, columns: Columns, time: Time, counts: Counter[str]) -> None:
        self._columns, self._counts = columns, counts
        self._parser, self._times = Parser(columns, counts), TimeReader(time)
        readable = [(k, variable) for k, variable in enumerate(columns.variables) if variable.reported]
        self._codes = {k: _codes(variable.states) for k, variable in readable if variable.discrete}
        self._expected = listed(variable.name for _, variable in readable)

    def decode(self, messages: Messages, now: int, faults: Faults, fields: Fields | None = None) -> Decoded:
        """Adds to `faults`. Every record has a row, of no use if it is at fault. `fields` saves the parsing."""
        fields, count = fields or self._parser.parse(messages.values, faults), len(messages.values)
        entities = _entities(list(fields.entities), messages.keys, faults)
        times = self._read_times(list(fields.times), messages.timestamp, now, faults)
        kinds = np.zeros(count, np.int8)
        for kind, flags in [(RESET, fields.resets), (DELETE, fields.deletes)]:
            if any(flags):
                kinds[np.array(flags, bool)] = kind
        evidence, verdicts = self._read_evidence(fields.variables, count, faults), np.empty(count, np.int64)
        usable, blanked = _screen_all(self._columns.rules, evidence, verdicts)
        self._counts.update(readings=usable, invalid_readings=blanked)
        for record in np.flatnonzero(verdicts != _USABLE).tolist():
            if (column := verdicts[record]) >= 0:
                faults.add(record, "bad_value", self._columns.why_bad(column, evidence[record, column]))
            elif not kinds[record]:
                faults.add(
                    record,
                    "no_evidence",
                    "The record has no usable reading: every variable is absent, null, a sentinel or outside `valid`. "
                    f"Send at least one of {self._expected}.",
                )
        return Decoded(entities, Batch(times, evidence, kinds, messages.positions), faults, fields)

    def _read_times(
        self, values: list[Any], timestamp: Callable[[int], int | None] | None, now: int, faults: Faults
    ) -> Ints:
        times = self._times.column(values, now)
        unread = np.flatnonzero(times == UNREADABLE).tolist()
        if unread and timestamp and self._times.clock:
            for record in filter(lambda record: values[record] is None, unread):
                stamp = timestamp(record)
                values[record] = stamp if stamp and stamp > 0 else None
            times[unread] = self._times.column([values[record] for record in unread], now)
        for record in unread:
            if times[record] == UNREADABLE:
                faults.add(record, "bad_time", self._times.fault(values[record]))
        return times

    def _read_evidence(self, fields: dict[int, Sequence[Any]], count: int, faults: Faults) -> Floats:
        variables = len(self._columns.variables)
        evidence = np.full((count, variables), np.nan)
        for column, values in fields.items():
            if isinstance(values, np.ndarray):
                evidence[:, column] = values
                continue
            if values[0] is None and values.count(None) == count:
                continue
            codes = self._codes.get(column)
            with contextlib.suppress(KeyError, TypeError):
                evidence[:, column] = np.fromiter(map(codes.__getitem__, values) if codes else values, float, count)
                continue
            if evidence.shape[1] == variables:
                evidence = np.pad(evidence, [(0, 0), (0, self._columns.width - variables)])
            self._read_states(column, values, evidence, faults)
        return evidence

    def _read_states(self, column: int, values: Sequence[Any], evidence: Floats, faults: Faults) -> None:
        variable, codes, at = self._columns.variables[column], self._codes[column], self._columns.soft_at[column]
        states, soft, likelihoods = [], [], []
        for record, value in enumerate(values):
            try:
                state = None if type(value) is dict else codes.get(value)
                if state is None:
                    state, numbers = read_state(variable, value.value if type(value) is Loose else value)
                    soft += [record] * bool(numbers)
                    likelihoods += numbers
            except BadValueError as error:
                faults.add(record, "bad_value", str(error))
                state = math.nan
            states.append(state)
        evidence[:, column] = states
        evidence[soft, at : at + len(variable.states)] = np.reshape(likelihoods, (len(soft), len(variable.states)))


def _codes(states: tuple[str, ...]) -> dict[object, float]:
    """Each state's index, by every value that msgspec may give for it."""
    codes: dict[object, float] = {None: math.nan}
    for index, state in enumerate(states):
        codes[state] = index
        with contextlib.suppress(ValueError):
            codes |= {int(state): index} if str(int(state)) == state else {}
    if "true" in states and not {"0", "1"} & set(states):
        codes |= {value: states.index(name) for value, name in [(True, "true"), (False, "false")] if name in states}
    return codes


def _entities(fields: list[Any], keys: Sequence[bytes | None] | None, faults: Faults) -> list[str]:
    with contextlib.suppress(TypeError, UnicodeDecodeError):
        names = fields if keys is None else list(map(bytes.decode, keys))  # type: ignore[arg-type]
        # A number or a null among the names makes `len` raise.
        short = all(names) and max(map(len, names)) <= limits.ENTITY_NAME_BYTES // 4
        if short and (keys is None or fields == names or fields.count(None) == len(fields)):
            return names
    names = []
    for record, field in enumerate(fields):
        try:
            names.append(
                _checked(str(field) if field is not None else "") if keys is None else _keyed(keys[record], field)
            )
        except ValueError as error:
            faults.add(record, "no_entity", str(error))
            names.append("")
    return names


def _keyed(key: bytes | None, field: object) -> str:
    if not key:
        raise ValueError(f"The message has no key. {_KEYING}")
    try:
        name = key.decode()
    except UnicodeDecodeError:
        raise ValueError(f"The message's key {shown(key)} is not text. {_KEYING}") from None
    if field is not None and str(field) != name:
        raise ValueError(f"The message's key is {shown(name)} but its `entity` is {shown(field)}. {_KEYING}")
    return _checked(name)


def _checked(name: str) -> str:
    if not name:
        raise ValueError("The record has no `entity`. Add the machine's name, or say where it is with `input.entity`.")
    if len(name.encode()) > limits.ENTITY_NAME_BYTES:
        raise ValueError(
            f"The entity {shown(name)} is longer than {limits.ENTITY_NAME_BYTES:,} bytes. Use a shorter name."
        )
    return name
