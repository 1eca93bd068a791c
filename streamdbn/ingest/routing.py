"""The first stage of re-keying: users' messages to standard flat records, each with its entity as the key."""

from collections import Counter
from collections.abc import Iterator
from itertools import compress, repeat
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamdbn.arrays import Floats, Ints
from streamdbn.config import Config
from streamdbn.durations import format_time
from streamdbn.ingest.decoding import Decoded
from streamdbn.ingest.intake import CELLS_AT_ONCE, Intake
from streamdbn.ingest.messages import Messages
from streamdbn.ingest.rejections import Rejection
from streamdbn.ingest.times import FIRST_AS_NUMBER, UNREADABLE
from streamdbn.ingest.unpacked import Unpacked
from streamdbn.tape.evidence import Columns

NO_TIME = UNREADABLE


class Routed(NamedTuple):
    """One entry for each record that can be used and for each notice, in each but `rejected`."""

    indices: Ints  # of the message that it came from
    keys: list[bytes]
    values: list[bytes]  # empty for a notice
    times: Ints  # in microseconds or steps; NO_TIME for a notice
    rejected: list[Rejection]


class Router:
    """Rejects whatever can be judged without an entity's history, while the original message is still at hand."""

    def __init__(self, config: Config, notices: bool = False) -> None:
        """With `notices`, an entity whose record is rejected gets an empty value, which says only that it exists."""
        self.counts: Counter[str] = Counter()
        self.reasons: Counter[str] = Counter()
        self._notices = notices
        columns = Columns(config.model)
        self._clock = config.time.slice is not None
        self._intake = Intake(config, columns, self.counts, mapped=True)
        self._most = CELLS_AT_ONCE // columns.width + 1
        self._columns = [k for k, variable in enumerate(columns.variables) if variable.reported]
        names = {f"v{k}": columns.variables[k].name for k in self._columns}
        fields = [(name, Any, None) for name in ("entity", "time", "reset", "delete", *names)]
        self._record = msgspec.defstruct("Record", fields, rename=names, omit_defaults=True, gc=False)
        self._encode = msgspec.json.Encoder(enc_hook=lambda loose: loose.value).encode

    def route(self, messages: Messages | Unpacked, now: int) -> Routed:
        """`now` is in microseconds since the epoch."""
        unpacked = self._intake.unpack(messages)
        usable = np.ones(len(unpacked.origins), bool)
        times = np.empty(len(unpacked.origins), np.int64)
        keys: list[bytes] = []
        values: list[bytes] = []
        rejected: list[tuple[int, Rejection]] = []
        last_rejected: dict[str, int] = {}  # by entity: the index of its record
        for start, decoded in self._intake.decode(unpacked, now, self._most):
            own = slice(start, start + len(decoded.entities))
            times[own] = decoded.batch.times
            usable[own][list(decoded.rejections)] = False
            kept = usable[own].tolist()
            keys += map(str.encode, compress(decoded.entities, kept))
            values += map(self._encode, compress(self._records(decoded), kept))
            for record, grounds in sorted(decoded.rejections.items()):
                rejected.append((start + record, unpacked.rejection(start + record, *grounds)))
                if self._notices and decoded.entities[record]:
                    last_rejected[decoded.entities[record]] = start + record
        self.counts.update(records=len(usable), accepted=len(values))
        self.reasons.update(rejection.reason for _, rejection in rejected)
        routed = Routed(unpacked.origins[usable], keys, values, times[usable], unpacked.condense(rejected))
        return _with_notices(routed, usable, unpacked.origins, last_rejected) if last_rejected else routed

    def _records(self, decoded: Decoded) -> Iterator[msgspec.Struct]:
        fields = decoded.fields
        times = decoded.batch.times.tolist()
        if self._clock:
            for record in np.flatnonzero(decoded.batch.times < FIRST_AS_NUMBER).tolist():
                times[record] = None if record in decoded.rejections else format_time(times[record])
        columns = [fields.variables.get(column, repeat(None)) for column in self._columns]
        readings = [_without_nan(values) if isinstance(values, np.ndarray) else values for values in columns]
        return map(self._record, decoded.entities, times, fields.resets, fields.deletes, *readings)


def _with_notices(routed: Routed, usable: NDArray[np.bool_], origins: Ints, last_rejected: dict[str, int]) -> Routed:
    """Each notice stands where its record did. It has no time, since its own may be wrong."""
    entities = sorted(last_rejected, key=last_rejected.__getitem__)
    records = [last_rejected[entity] for entity in entities]
    places = usable.cumsum()[records]
    keys = np.insert(np.array(routed.keys, object), places, np.array(list(map(str.encode, entities)), object))
    values = np.insert(np.array(routed.values, object), places, b"")
    times = np.insert(routed.times, places, NO_TIME)
    indices = np.insert(routed.indices, places, origins[records])
    return Routed(indices, keys.tolist(), values.tolist(), times, routed.rejected)


def _without_nan(readings: Floats) -> list[float | None]:
    """None is left out of a record, where NaN would be written as null."""
    values: list[float | None] = readings.tolist()
    for record in np.flatnonzero(np.isnan(readings)).tolist():
        values[record] = None
    return values
