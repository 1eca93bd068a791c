"""The working memory of one batch, and what the batch leaves in it."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from streamdbn.arrays import Floats, Ints, Records, int_fields
from streamdbn.config.forecasts import EXPECTED
from streamdbn.tape.repeats import READING
from streamdbn.tracking.cache import CacheShape
from streamdbn.tracking.lists import Lists, new_lists

NONE = -1  # in place of an index
MOST_DRIVERS = 3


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
RESULT = int_fields("first_posterior", "posteriors", "accepted", "successor")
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
TRIAL = int_fields("event", "left_out")  # one for each job that looks for an alert's drivers
COUNTS = int_fields(
    "posteriors",
    "rejections",
    "alert_events",
    "departures",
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
    scratch_slots: int  # for each job
    infers: bool = True  # if not, it only slices
    hands_over: bool = False  # whether it lists departures


class WorkShape(NamedTuple):
    cache: CacheShape
    rows: int
    jobs: int
    steps: int  # for each job
    scratch_slots: int
    result_width: int

    @property
    def record_bytes(self) -> int:
        """At worst a record revises every slice of its window, or has every one of them withdrawn."""
        slice_bytes = 8 * (self.result_width + 3 * self.cache.evidence_width)
        return self._most_slices * slice_bytes + self._most_events * ALERT_EVENT.itemsize

    @property
    def _most_slices(self) -> int:
        return self.cache.entity_slots + 2

    @property
    def _most_events(self) -> int:
        """An alert may fire and resolve before a record's own slice is judged."""
        return 3 * self.cache.alerts

    def new_work(self, records: int) -> Work:
        slices = records * self._most_slices
        return Work(
            counts=np.zeros(1, COUNTS),
            jobs=np.zeros(self.jobs, JOB),
            drafts=np.zeros((self.jobs, self.cache.entity_slots), np.int64),
            trials=np.zeros(self.jobs, TRIAL),
            steps=np.zeros(self.jobs * self.steps, STEP),
            waiting=np.zeros(self.jobs, np.int64),
            group=np.zeros(self.jobs, np.int64),
            first_records=np.zeros(self.rows, np.int64),
            outcomes=np.zeros(records, RESULT),
            posteriors=np.zeros(slices, POSTERIOR),
            results=np.zeros((slices, self.result_width)),
            rejections=np.zeros(slices, REJECTION),
            findings=np.zeros((slices, 2, self.cache.evidence_width)),
            alert_events=np.zeros(records * self._most_events, ALERT_EVENT),
            departures=np.zeros(slices, DEPARTURE),
            departed=np.zeros((slices, self.cache.evidence_width)),
            departed_logs=new_lists(READING, 1),
            scratch_slots=self.scratch_slots,
        )
