"""A batch of messages to evidence columns, and a rejection for each record that cannot be used."""

import contextlib
import logging
import math
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import compress, repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdbn import limits
from streamdbn.arrays import Floats, Ints
from streamdbn.config import Time
from streamdbn.errors import listed, shown
from streamdbn.ingest.messages import Messages as Messages
from streamdbn.ingest.parsing import Fields, Loose, Parser
from streamdbn.ingest.rejections import Rejections
from streamdbn.ingest.resets import components_in
from streamdbn.ingest.times import UNREADABLE, TimeReader
from streamdbn.ingest.values import PADDING, BadValueError, entity_name, read_state
from streamdbn.model.components import RENEWED
from streamdbn.native.jit import entry
from streamdbn.tape.evidence import Columns, Rules, screen
from streamdbn.tracking.state import Batch, Kind

log = logging.getLogger("streamdbn")

_KEYING = "Key the messages by entity, in UTF-8, or set `input.entity`, which re-keys the stream."
# A record's verdict is one of these, or the first column that holds a bad value.
_USABLE = -1
_EMPTY = -2


class Decoded(NamedTuple):
    """A row for every record. That of a rejected one means nothing."""

    entities: list[str]
    batch: Batch
    rejections: Rejections
    fields: Fields


@entry
def _screen_all(rules: Rules, evidence: Floats, verdicts: Ints) -> tuple[int, int]:
    """Blanks missing readings, and gives each record its verdict. Counts the usable readings and the blanked ones."""
    usable = 0
    blanked = 0
    for record in range(len(evidence)):
        verdict = _EMPTY
        for column in range(len(rules.states)):
            value = evidence[record, column]
            if math.isnan(value):
                continue
            screened = value if rules.states[column] else screen(rules, column, value)
            if math.isnan(screened):
                evidence[record, column] = screened
                blanked += 1
            elif verdict < 0:
                verdict = column if math.isinf(screened) else _USABLE
                usable += 1
        verdicts[record] = verdict
    return usable, blanked


class Decoder:
    """Owns the checks that a flat record passes without its entity's history: its name, its time and its readings."""

    def __init__(self, columns: Columns, time: Time, counts: Counter[str]) -> None:
        self.parser = Parser(columns, counts)
        self._columns = columns
        self._counts = counts
        self._times = TimeReader(time)
        readable = [(k, variable) for k, variable in enumerate(columns.variables) if variable.reported]
        self._codes = {k: _codes(variable.states) for k, variable in readable if variable.discrete}
        self._no_evidence = (
            "The record has no usable reading: every variable is absent, null, a sentinel, of bad quality or outside "
            f"`valid`. Send at least one of {listed(variable.name for _, variable in readable)}."
        )
        self._wild_columns: set[int] = set()  # those whose readings have been named in a warning

    def decode(self, messages: Messages, now: int, rejections: Rejections, fields: Fields | None = None) -> Decoded:
        """Adds to `rejections`. `fields` saves the parsing."""
        count = len(messages.values)
        fields = fields or self.parser.parse(messages.values, rejections)
        entities = _entities(list(fields.entities), messages.keys, rejections)
        if isinstance(fields.times, np.ndarray):
            times = fields.times
        else:
            times = self._read_times(list(fields.times), messages.timestamp, now, rejections)
        kinds = np.zeros(count, np.int8)
        evidence = self._read_evidence(fields.variables, count, rejections)
        if any(fields.resets):
            self._read_resets(fields.resets, kinds, evidence)
        if any(fields.deletes):
            kinds[np.array(fields.deletes, bool)] = Kind.DELETE
        verdicts = self._screen(evidence, fields)
        for record in np.flatnonzero(verdicts != _USABLE).tolist():
            if (column := verdicts[record]) >= 0:
                rejections.add(record, "bad_value", self._columns.why_bad(column, evidence[record, column]))
            elif not kinds[record]:
                rejections.add(record, "no_evidence", self._no_evidence)
        return Decoded(entities, Batch(times, evidence, kinds, messages.positions), rejections, fields)

    def _read_resets(self, resets: Sequence[Any], kinds: NDArray[np.int8], evidence: Floats) -> None:
        """That of a component is evidence, on its regime."""
        for record in compress(range(len(resets)), resets):
            if resets[record] is True:
                kinds[record] = Kind.RESET
            for component in components_in(resets[record]):
                evidence[record, self._columns.renewals[component]] = RENEWED

    def _screen(self, evidence: Floats, fields: Fields) -> Ints:
        verdicts = np.empty(len(evidence), np.int64)
        while True:
            usable, blanked = _screen_all(self._columns.rules, evidence, verdicts)
            self._counts["invalid_readings"] += blanked
            if not fields.tabular or verdicts.max() < 0:
                self._counts["readings"] += usable
                return verdicts
            self._blank_wild_readings(evidence, fields, verdicts)

    def _blank_wild_readings(self, evidence: Floats, fields: Fields, verdicts: Ints) -> None:
        """One cell of 1e308 does not cost its row. It is blanked in the fields too, which routing sends on."""
        records = np.flatnonzero(verdicts >= 0)
        columns = verdicts[records]
        for column in np.unique(columns).tolist():
            own = records[columns == column]
            if column not in self._wild_columns:
                self._wild_columns.add(column)
                log.warning("A reading counts as missing: %s", self._columns.why_bad(column, evidence[own[0], column]))
            evidence[own, column] = np.nan
            np.asarray(fields.variables[column])[own] = np.nan
        self._counts["unreadable_readings"] += len(records)

    def _read_times(
        self, values: list[Any], timestamp: Callable[[int], int | None] | None, now: int, rejections: Rejections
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
                rejections.add(record, "bad_time", self._times.why_unreadable(values[record]))
        return times

    def _read_evidence(self, fields: dict[int, Sequence[Any]], count: int, rejections: Rejections) -> Floats:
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
            self._read_states(column, values, evidence, rejections)
        return evidence

    def _read_states(self, column: int, values: Sequence[Any], evidence: Floats, rejections: Rejections) -> None:
        variable = self._columns.variables[column]
        codes = self._codes[column]
        at = self._columns.soft_at[column]
        states = []
        soft = []  # the records that hold likelihoods
        likelihoods = []
        for record, value in enumerate(values):
            try:
                state = None if type(value) is dict else codes.get(value)
                if state is None:
                    state, numbers = read_state(variable, value.value if type(value) is Loose else value)
                    if numbers:
                        soft.append(record)
                        likelihoods += numbers
            except BadValueError as error:
                rejections.add(record, "bad_value", str(error))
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


def _entities(fields: list[Any], keys: Sequence[bytes | None] | None, rejections: Rejections) -> list[str]:
    with contextlib.suppress(TypeError, UnicodeDecodeError):
        # A number or a null among the names raises.
        texts = map(str.strip, fields, repeat(PADDING)) if keys is None else map(bytes.decode, keys)  # type: ignore[arg-type]
        names = list(texts)
        short = all(names) and max(map(len, names)) <= limits.ENTITY_NAME_BYTES // 4
        if short and (keys is None or fields == names or fields.count(None) == len(fields)):
            return names
    names = []
    for record, field in enumerate(fields):
        try:
            names.append(_checked(entity_name(field)) if keys is None else _keyed(keys[record], field))
        except ValueError as error:
            rejections.add(record, "no_entity", str(error))
            names.append("")
    return names


def _keyed(key: bytes | None, field: object) -> str:
    if not key:
        raise ValueError(f"The message has no key. {_KEYING}")
    try:
        name = key.decode()
    except UnicodeDecodeError:
        raise ValueError(f"The message's key {shown(key)} is not text. {_KEYING}") from None
    if field is not None and entity_name(field) != entity_name(name):
        raise ValueError(f"The message's key is {shown(name)} but its `entity` is {shown(field)}. {_KEYING}")
    return _checked(name)


def _checked(name: str) -> str:
    if not name:
        raise ValueError(
            "The record has no `entity`. Add the machine's name, or say where it is with `input.entity`. If the "
            "records are within one of its fields, name that in `input.each`."
        )
    if len(name.encode()) > limits.ENTITY_NAME_BYTES:
        raise ValueError(
            f"The entity {shown(name)} is longer than {limits.ENTITY_NAME_BYTES:,} bytes. Use a shorter name."
        )
    return name
