"""The active entities, as columns, and the working memory of one batch.

An entity owns a fixed run of slots, and its `order` lists them: first the *base*, if a slice has been folded into one;
then the closed slices that smoothing and drivers still need; then the open slices, oldest first; then the free slots. A
slot holds one slice's evidence and the belief after it. Only the base's belief is state: the others are caches, good up
to `valid`.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdbn.arrays import Floats, Ints, Records

NEVER = np.iinfo(np.int64).min
NO_EVIDENCE = 0  # the slot of an empty slice
FIRST_SCRATCH = 1  # each job's scratch slots follow, and then the entities' own


def _fields(names: str) -> np.dtype[Any]:
    return np.dtype([(name, np.int64) for name in names.split()])


# `closed` counts the base too. `retired` counts every slice with evidence that has closed since the last reset.
# `due` says that some slot is DUE.
ENTITY = _fields("length based closed valid retired reset_at dirty waiting due")
# `passed` counts the slices that have opened before this one since it opened. `source` is the record that opened it.
SLOT = _fields("number age source passed flags")
# A DUE slice has a revision that waits to be published. An UNSEEN one has never been published.
DUE, UNSEEN = 1, 2
# A job takes one record through its entity's window. It works on a draft of `order`, so a rejection changes nothing.
# It posts the slices from `first` on, and the record's own is at `position`.
JOB = _fields(
    "record row length based closed closing first position opened withdrawn overwritten first_post cursor end failed"
)
# A step is `times` propagations from the belief in slot `prior` to slot `next`. `position` is its place in the draft,
# `earlier` is the slot before that, and `blank` is an evidence column to leave out.
STEP = _fields("family age number times prior next evidence filtered later result position earlier blank")
POST = _fields("record number restarted smoothed shown newest")
EVENT = _fields("record kind number other detail source")
DRIVERS = 3
# A change of an alert. If `post` is not -1, its drivers are wanted, and `named` says how many there are.
NOTICE = np.dtype(
    [
        *_fields("record row alert number cause changes post named").descr,
        ("value", np.float64),
        ("drivers", np.int64, DRIVERS),
        ("effects", np.float64, DRIVERS),
    ]
)

# Kinds of record, and then of command. SILENT has its alert in place of a source. The last three change nothing: LOOK
# posts the last slice again, SURVEY posts every open one, and EXPLAIN also tells how each alert stands.
READINGS, RESET, DELETE, SILENT, FLUSH, LOOK, SURVEY, EXPLAIN = range(8)
# An entity's watch: when it was last heard, the slice last judged, what is kept of each alert, and what of thinning.
HEARD, JUDGED, ALERTS = range(3)
# Families of tapes
EMPTY, SENSORS, GENERAL, REVERSE_SENSORS, REVERSE_GENERAL = range(5)
# Kinds of event
LATE, BEFORE_RESET, IMPOSSIBLE, FAR_FUTURE, OUTDATED, CROWDED = range(6)
# What becomes of a variable's repeated readings in a slice
LAST, MEAN, EACH = range(3)
# Counters
POSTS, EVENTS, OVERWRITTEN, REPEATED_RESETS, PROPAGATIONS, NOTICES = range(6)
COUNTERS = 6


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
    watch: Ints  # [entities, width]
    scores: Floats  # [slots, width]: what is remembered for surprise. It is a cache wherever the belief is.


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
    results: Floats  # [posts, the sheet's columns]
    events: Records
    notes: Floats  # [events, 2, evidence columns]: the evidence that an event's message shows
    counters: Ints
    notices: Records
