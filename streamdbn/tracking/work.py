"""The working memory of one batch, and what the batch leaves in it."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from streamdbn.arrays import Bytes, Floats, Ints, Records, int_fields
from streamdbn.config.forecasts import EXPECTED
from streamdbn.native.memory import reserved_zeros
from streamdbn.tape.repeats import READING
from streamdbn.tracking.cache import MOST_DRIVERS, CacheShape
from streamdbn.tracking.lists import Lists, new_lists

NONE = -1  # in place of an index
PAGE_SLICES = 24  # more would write less state, but a tail is in memory until it is sealed
PAGE_BYTES = 8192  # of slices: a page that has so many is full too
_SPARE_PAGE_BYTES = 1 << 20
_SPARE_PAGE_CHANGES = 1024


class Tape(IntEnum):
    """The families of a compiled model's tapes."""

    EMPTY = 0
    SENSORS = 1
    GENERAL = 2  # evidence on any variable
    REVERSE_SENSORS = 3
    REVERSE_GENERAL = 4


class Reason(IntEnum):
    """Why a record is rejected or, from FAR_FUTURE on, why accepted evidence is withdrawn."""

    LATE = 0
    BEFORE_RESET = 1
    AVERAGED = 2
    CROWDED = 3
    IMPOSSIBLE = 4
    FAR_FUTURE = 5
    OUTDATED = 6
    REWOUND_OPEN = 7
    REWOUND_RETIRED = 8
    REWOUND_ALL = 9


class Departure(IntEnum):
    """What learning is told of an entity, in order."""

    SLICE = 0  # this slice's evidence is final
    RESET = 1
    DELETE = 2
    REWIND = 3  # the slices after this one are withdrawn, as far back as the last reset


class Stall(IntEnum):
    """Why a record has been left for later, with all of its entity's that follow."""

    NOT_STALLED = 0
    NEEDS_JOURNAL = 1
    REVISION_DUE = 2
    IN_LINE = 3  # an earlier record of its entity has stalled


# A job takes one record through its entity's window. It works on a draft of the window, so a rejection changes nothing.
JOB = int_fields(
    "record",
    "row",
    "kind",
    "time",
    "number",  # of the record's slice
    "source",
    # The draft. The first three are as in an entity.
    "length",
    "has_checkpoint",
    "retired",
    "retiring",  # open slices that a commit will retire
    "position",  # of the record's slice
    "opens",  # whether that slice is new
    "ended",  # for a reset: the slices, in the committed window, that end with the old history
    "withdrawn",  # a slot
    "overwritten",  # readings
    # The propagations that bring the draft up to date
    "drafted",  # whether there are any
    "catches_up",  # whether they are for a slice of the tail, and the record has yet to be opened
    "first_published",  # a position
    "first_posterior",
    "next_step",
    "end_step",
    "impossible_at",  # a position, or NONE
)
STEP = int_fields(
    "tape",
    "age",
    "number",
    "repeats",  # slices to cross
    "source",  # the slot with the belief that comes in
    "target",  # the slot for the belief that comes out
    "evidence",  # a slot
    "filtered",  # going back: the slot with this slice's belief from the forward pass
    "later",  # going back: the slot with its belief given the later evidence too
    "posterior",  # where its results go, or NONE
    "position",  # in the draft, or NONE if it is not the filtering of one of the draft's slices
    "previous",  # the slot with the scores of surprise so far
    "left_out",  # an evidence column, or NONE
)
POSTERIOR = int_fields(
    "record",
    "number",
    "restarted",
    "smoothed",  # the number of the smoothed slice, or NEVER
    "shown",  # false if it is held back
    "newest",  # whether alerts take it for the entity's newest slice
    "approximate",  # whether any of the entity's Gaussians have been merged
)
# What became of a record. Its posteriors are together.
RESULT = int_fields("first_posterior", "posteriors", "accepted", "successor", "stall")
REJECTION = int_fields(
    "record",
    "reason",
    "number",  # of the slice at fault
    "other_number",  # the newest retired slice, or the one that it conflicts with
    "reset_at",
    "amount",  # the `reorder` that would have been enough, the limit of readings, or the slices withdrawn
    "source",  # of a slice that is withdrawn
)
ALERT_EVENT = np.dtype(
    [
        *int_fields("record", "row", "alert", "number", "cause", "changes").descr,
        ("posterior", np.int64),  # the one whose drivers are wanted, or NONE
        ("deadline", np.int64),  # the time at which silence ran out, or NEVER
        ("moment", np.int64),  # with an alert of silence: the record of the batch at which it happened
        ("driver_count", np.int64),
        ("value", np.float64),
        ("drivers", np.int64, MOST_DRIVERS),
        ("effects", np.float64, MOST_DRIVERS),
        ("judged", np.int64),  # the posterior that has its value, or NONE
        # These are filled in from its posterior, once the batch is done.
        ("approximate", np.bool_),
        ("stuck", np.int8, MOST_DRIVERS),
        ("expected", np.float64, (MOST_DRIVERS, len(EXPECTED))),  # NaN for a driver that has no prediction
    ],
    align=True,
)
DEPARTURE = int_fields("record", "kind", "number", "age", "log_length")
# A page that has been sealed or, if it has no bytes, one or more that are dropped.
PAGE_CHANGE = int_fields("record", "first", "last", "start", "end")
TRIAL = int_fields("event", "left_out")  # one for each job that looks for an alert's drivers
COUNTS = int_fields(
    "posteriors",
    "rejections",
    "alert_events",
    "departures",
    "page_changes",
    "page_bytes",
    "stalls",
    "damaged",  # packed slices and pages that could not be read
    "overwritten",
    "repeated_resets",
    "propagations",
    "jobs",  # under way
    "claimed",  # records that no new job need look at
)


class Work(NamedTuple):
    counts: Records  # [1]
    jobs: Records
    drafts: Ints  # [jobs, slots of each entity]: the order of each job's draft
    trials: Records  # [jobs]
    steps: Records
    waiting: Ints  # [jobs]: scratch
    group: Ints  # [jobs]: scratch
    first_records: Ints  # [rows]: each entity's first record in the batch
    outcomes: Records  # [records] of RESULT
    posteriors: Records
    results: Floats  # [posteriors, result columns]
    rejections: Records
    findings: Floats  # [rejections, (own, other), evidence columns]: what a rejection's message shows
    alert_events: Records
    departures: Records
    departed: Floats  # [departures, evidence columns]
    departed_logs: Lists  # one list, with the logs of all the departures end to end
    page_changes: Records
    pages: Bytes  # those that have been sealed, end to end; what lies beyond is scratch
    packed: Bytes  # what a revision's commands refer to
    most_page_bytes: int  # that one job can add in a wave
    most_tail_bytes: int
    scratch_slots: int  # for each job
    revises: bool = False  # whether the batch is of revisions, whose records have been heard already
    infers: bool = True  # if not, it only slices
    hands_over: bool = False  # whether it lists departures


class WorkShape(NamedTuple):
    cache: CacheShape
    rows: int
    jobs: int
    steps: int  # for each job
    scratch_slots: int
    result_width: int
    page_bytes: int  # the most that one record can seal
    slice_bytes: int  # the most that one has when it is packed

    @property
    def record_bytes(self) -> int:
        """At worst a record revises every slice of its window, or has every one of them withdrawn."""
        result_bytes = 8 * (self.result_width + 3 * self.cache.evidence_width)
        return self._most_slices * result_bytes + self._most_events * ALERT_EVENT.itemsize

    @property
    def _most_slices(self) -> int:
        return self.cache.entity_slots + 2

    @property
    def _most_events(self) -> int:
        """An alert may fire and resolve before a record's own slice is judged."""
        return 3 * self.cache.alerts

    def new_work(self, records: int) -> Work:
        slices = records * self._most_slices
        rejections = slices + records * PAGE_SLICES  # catching up may withdraw a whole tail
        return Work(
            counts=reserved_zeros(1, COUNTS),
            jobs=reserved_zeros(self.jobs, JOB),
            drafts=reserved_zeros((self.jobs, self.cache.entity_slots), np.int64),
            trials=reserved_zeros(self.jobs, TRIAL),
            steps=reserved_zeros(self.jobs * self.steps, STEP),
            waiting=reserved_zeros(self.jobs, np.int64),
            group=reserved_zeros(self.jobs, np.int64),
            first_records=reserved_zeros(self.rows, np.int64),
            outcomes=reserved_zeros(records, RESULT),
            posteriors=reserved_zeros(slices, POSTERIOR),
            results=reserved_zeros((slices, self.result_width)),
            rejections=reserved_zeros(rejections, REJECTION),
            findings=reserved_zeros((rejections, 2, self.cache.evidence_width)),
            alert_events=reserved_zeros(records * self._most_events, ALERT_EVENT),
            departures=reserved_zeros(slices, DEPARTURE),
            departed=reserved_zeros((slices, self.cache.evidence_width)),
            departed_logs=new_lists(READING, 1),
            page_changes=reserved_zeros(self.jobs * self._most_slices + _SPARE_PAGE_CHANGES, PAGE_CHANGE),
            pages=reserved_zeros(self.jobs * self.page_bytes + _SPARE_PAGE_BYTES, np.uint8),
            packed=reserved_zeros(0, np.uint8),
            most_page_bytes=self.page_bytes,
            most_tail_bytes=PAGE_BYTES + self.slice_bytes,
            scratch_slots=self.scratch_slots,
        )
