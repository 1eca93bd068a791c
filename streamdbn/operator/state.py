"""The active entities, as columns, and the working memory of one batch.

An entity owns a fixed run of slots, and its `order` lists them: first the *base*, if a slice has been folded into one;
then the closed slices that smoothing still needs; then the open slices, oldest first; then the free slots. A slot holds
one slice's evidence and the belief after it. Only the base's belief is state: the others are caches, good up to
`valid`.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdbn.inference.tape import Ints
from streamdbn.model.network import Floats

Records = NDArray[Any]  # an array with one of the dtypes below
Record = Any

NEVER = np.iinfo(np.int64).min
NO_EVIDENCE = 0  # the slot of an empty slice
FIRST_SCRATCH = 1  # each job's scratch slots follow, and then the entities' own


def _fields(names: str) -> np.dtype[Any]:
    return np.dtype([(name, np.int64) for name in names.split()])


# `closed` counts the base too. `retired` counts every slice with evidence that has closed since the last reset.
ENTITY = _fields("length based closed valid retired reset_at dirty waiting")
# `passed` counts the slices that have opened before this one since it opened. `source` is the record that opened it.
SLOT = _fields("number age source passed")
# A job takes one record through its entity's window. It works on a draft of `order`, so a rejection changes nothing.
JOB = _fields(
    "record row length based closed closing position opened withdrawn overwritten first_post cursor end failed"
)
# A step is `times` propagations from the belief in slot `prior` to slot `next`. `position` is its place in the draft.
STEP = _fields("family age number times prior next evidence filtered later result position")
POST = _fields("record number restarted smoothed")
EVENT = _fields("record kind number other detail source")

# Kinds of record. A look publishes the newest slice again, and changes nothing.
READINGS, RESET, LOOK = range(3)
# Families of tapes
EMPTY, SENSORS, GENERAL, REVERSE_SENSORS, REVERSE_GENERAL = range(5)
# Kinds of event
LATE, BEFORE_RESET, IMPOSSIBLE, FAR_FUTURE, OUTDATED, CROWDED = range(6)
# What becomes of a variable's repeated readings in a slice
LAST, MEAN, EACH = range(3)
# Counters
POSTS, EVENTS, OVERWRITTEN, REPEATED_RESETS, PROPAGATIONS = range(5)
COUNTERS = 5


class Fleet(NamedTuple):
    entities: Records
    order: Ints  # [entities, slots of each]
    slots: Records
    evidence: Floats  # [slots, evidence columns]
    times: Ints  # [slots, variables]: when each reading was taken
    beliefs: Floats  # [slots, belief width]
    logs: Records  # [slots, room]; there is no room under `time.repeats: last`
    logged: Ints  # [slots]: the length of each log
    tally: Ints  # [variables]: scratch


class Shape(NamedTuple):
    """What the window logic needs to know of the model."""

    states: Ints  # [variables]; 0 if continuous
    soft_at: Ints
    hidden: Ints  # the columns on which evidence needs the general tape
    repeats: Ints  # [variables]
    most_logged: int  # 0 if no variable is logged


class Batch(NamedTuple):
    times: Ints
    evidence: Floats  # [records, variables], and the likelihood columns too if any record is soft
    kinds: NDArray[np.int8]
    sources: Ints

    def select(self, records: slice | NDArray[np.bool_]) -> "Batch":
        return Batch(self.times[records], self.evidence[records], self.kinds[records], self.sources[records])


class Work(NamedTuple):
    jobs: Records
    drafts: Ints  # [jobs, slots of each entity]
    steps: Records
    pending: Ints  # [2, jobs]: scratch lists of jobs
    successor: Ints  # [records]: the entity's next record in the batch, or -1
    spans: Ints  # [records, (first post, count)]
    posts: Records
    results: Floats  # [posts, result width], twice as wide with smoothing
    events: Records
    notes: Floats  # [events, 2, evidence columns]: the evidence that an event's message shows
    counters: Ints
