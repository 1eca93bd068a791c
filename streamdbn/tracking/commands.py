"""What the tracker does to an entity unasked. Commands go among the records, so all changes take one path, in order."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamdbn.arrays import Ints
from streamdbn.tracking.state import Batch, Kind

NO_RECORD = -1


class Command(NamedTuple):
    entity: str
    kind: Kind
    time: int = 0
    before: int = 0  # the index of the record that it precedes


class Merged(NamedTuple):
    """Records and commands in one batch."""

    entities: Sequence[str]
    batch: Batch
    origins: Ints  # each one's index among the records, or NO_RECORD for a command
    moments: Ints  # the index of the record that it is, or precedes


def with_commands(entities: Sequence[str], batch: Batch, commands: list[Command]) -> Merged:
    """Commands before one record keep their order."""
    indices = np.arange(len(entities))
    if not commands:
        return Merged(entities, batch, indices, indices)
    names, kinds, times, places = map(list, zip(*commands, strict=True))
    widened = Batch(
        np.insert(batch.times, places, times),
        np.insert(batch.evidence, places, np.nan, axis=0),
        np.insert(batch.kinds, places, kinds),
        np.insert(batch.sources, places, 0),
    )
    return Merged(
        np.insert(np.array(entities, object), places, np.array(names, object)).tolist(),
        widened,
        origins=np.insert(indices, places, NO_RECORD),
        moments=np.insert(indices, places, places),
    )


def no_records() -> Batch:
    none = np.zeros(0, np.int64)
    return Batch(none, np.zeros((0, 1)), np.zeros(0, np.int8), none)
