"""The commands of a revision: go back, take the stored slices and the late records in order of time, and conclude."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from streamdbn.arrays import Bytes, Ints
from streamdbn.tracking.compiled import CompiledModel
from streamdbn.tracking.journal.late_records import LateRecord
from streamdbn.tracking.journal.pages import Stretch
from streamdbn.tracking.runner import Part, Run, Runner
from streamdbn.tracking.state import Batch, Kind
from streamdbn.tracking.timing import slice_of
from streamdbn.tracking.work import NONE


class Revision(NamedTuple):
    entity: str
    row: int
    earliest: int  # the first slice that may change
    stretch: Stretch
    records: Sequence[LateRecord]  # in the order in which they came


class Script(NamedTuple):
    """Of one or more revisions, each for another entity."""

    part: Part  # it may be too long to run at once
    packed: Bytes
    revisions: Ints  # [commands]: which each belongs to
    records: Ints  # [commands]: which of that revision's late records it is, or NONE

    def run(self, runner: Runner) -> Iterator[tuple[Run, Ints]]:
        """As much at a time as the working memory takes. Also gives the places of each run's commands."""
        most = runner.compiled.most_records
        for first in range(0, len(self.records), most):
            commands = np.arange(first, min(first + most, len(self.records)))
            yield runner.run(self.part.select(commands), self.packed), commands


def write_script(compiled: CompiledModel, revisions: Sequence[Revision]) -> Script:
    packed = bytearray()
    batches = []
    records = []
    for revision in revisions:
        batch, own = _commands(compiled, revision, len(packed))
        packed += revision.stretch.page.front + revision.stretch.packed
        batches.append(batch)
        records.append(own)
    owners = np.repeat(np.arange(len(revisions)), list(map(len, records)))
    entities = [revisions[owner].entity for owner in owners.tolist()]
    rows = np.array([revision.row for revision in revisions])[owners]
    batch = Batch(*map(np.concatenate, zip(*batches, strict=True)))
    return Script(Part(entities, batch, rows), np.frombuffer(packed, np.uint8), owners, np.concatenate(records))


def _commands(compiled: CompiledModel, revision: Revision, at: int) -> tuple[Batch, Ints]:
    """`at` is where the revision's page and slices are to be, in the packed bytes."""
    timing = compiled.timing
    stretch = revision.stretch
    late = revision.records
    slices = len(stretch.numbers)
    start_time = revision.earliest * timing.slice + timing.offset
    times = np.array([*(stretch.numbers * timing.slice + timing.offset), *(each.time for each in late)], np.int64)
    kinds = np.array([Kind.RESTORE] * slices + [each.kind for each in late], np.int8)
    sources = np.array([*(at + len(stretch.page.front) + stretch.starts), *(each.source for each in late)], np.int64)
    # A stored slice comes before the late records that join it.
    order = slice_of(timing, times).argsort(kind="stable")
    records = np.concatenate([[NONE], np.maximum(order - slices, NONE), [NONE]])
    evidence = np.zeros((len(records), compiled.columns.width))
    for command in np.flatnonzero(records != NONE).tolist():
        evidence[command] = late[records[command]].evidence(compiled.columns)
    batch = Batch(
        np.concatenate([[start_time], times[order], [start_time]]),
        evidence,
        np.concatenate([[Kind.GO_BACK], kinds[order], [Kind.CONCLUDE]]).astype(np.int8),
        np.concatenate([[at if stretch.page_number else NONE], sources[order], [0]]),
    )
    return batch, records
