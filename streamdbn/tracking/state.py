"""A batch of records as columns: what tracking takes in."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdbn.arrays import Floats, Ints

NEVER = np.iinfo(np.int64).min  # in place of a time or a slice's number


class Kind(IntEnum):
    """What a record asks of its entity. Those from CHECK on are commands, which the tracker adds itself."""

    READINGS = 0
    RESET = 1
    DELETE = 2
    UNUSABLE = 3  # it has been rejected already, and only shows that the entity exists
    CHECK = 4  # fire what is overdue, and resolve what the config no longer has
    FLUSH = 5  # publish the slices that are held back
    EXPIRE = 6
    START_AFRESH = 7
    HAND_OVER = 8  # give the open slices to learning
    CATCH_UP = 9  # only bring the checkpoint up to date, for a look
    DEFER = 10  # in place of a late record that waits for a revision
    # The commands of a revision. Their `source` is a place in its packed bytes.
    GO_BACK = 11  # to the end of a page, or to the start of the history
    RESTORE = 12  # a packed slice
    CONCLUDE = 13  # judge the alerts


class Batch(NamedTuple):
    times: Ints
    evidence: Floats  # [records, variables], and the likelihood columns too if any record is soft
    kinds: NDArray[np.int8]
    sources: Ints  # each record's line or offset

    def select(self, records: slice | Ints | NDArray[np.bool_]) -> "Batch":
        return Batch(self.times[records], self.evidence[records], self.kinds[records], self.sources[records])
