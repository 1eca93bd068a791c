"""A late record, as it is stored while it waits. It names variables and states, so it outlives a change of model."""

from typing import Any

import msgspec
import numpy as np

from streamdbn.arrays import Floats
from streamdbn.tape.evidence import Columns
from streamdbn.tape.operations import SOFT
from streamdbn.tracking.state import Batch, Kind
from streamdbn.tracking.timing import Timing, describe_time
from streamdbn.tracking.window.explanations import Withdrawal, readings_in


class LateRecord(msgspec.Struct, array_like=True, gc=False):
    time: int
    source: int
    kind: int
    readings: dict[str, Any]

    @classmethod
    def of(cls, columns: Columns, batch: Batch, record: int) -> "LateRecord":
        readings = readings_in(columns, batch.evidence[record])
        return cls(int(batch.times[record]), int(batch.sources[record]), int(batch.kinds[record]), readings)

    def evidence(self, columns: Columns) -> Floats:
        row = np.full(columns.width, np.nan)
        for name, value in self.readings.items():
            if (column := columns.number.get(name)) is None:
                continue
            if isinstance(value, dict):
                first = columns.soft_at[column]
                row[column] = SOFT
                row[first : first + columns.states[column]] = list(value["likelihood"].values())
            else:
                row[column] = columns.variables[column].states.index(value) if isinstance(value, str) else value
        return row

    def withdrawal(self, timing: Timing, entity: str) -> Withdrawal:
        fields = {"entity": entity, "time": describe_time(timing, self.time) if timing.clock else self.time}
        if self.kind == Kind.RESET:
            fields["reset"] = True
        return Withdrawal(self.source, fields | self.readings)


encode_late = msgspec.msgpack.Encoder().encode
decode_late = msgspec.msgpack.Decoder(LateRecord).decode
