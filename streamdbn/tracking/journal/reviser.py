"""Merges entities' waiting records into their journals, and publishes each slice from the earliest of them on."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamdbn.arrays import Ints
from streamdbn.tracking.compiled import CompiledModel
from streamdbn.tracking.journal.late_records import LateRecord, decode_late
from streamdbn.tracking.journal.pages import drop_old_pages, read_stretch
from streamdbn.tracking.journal.scripts import Revision, Script, write_script
from streamdbn.tracking.journal.stalls import DEBT_LIMIT
from streamdbn.tracking.outcomes import Outcome
from streamdbn.tracking.runner import Paging, Part, Run, Runner
from streamdbn.tracking.stored.deltas import Changes
from streamdbn.tracking.stored.header import Header
from streamdbn.tracking.stored.page_store import page_key
from streamdbn.tracking.stored.store import EntityStore
from streamdbn.tracking.timing import slice_of
from streamdbn.tracking.window.explanations import Rejected, conflict_message
from streamdbn.tracking.work import NONE

_TOGETHER = 64  # entities: enough to fill the lanes


class Request(NamedTuple):
    """For one entity's revision."""

    entity: str
    row: int
    record: int  # of the batch: the one that it is published with
    is_late: bool  # whether that is the last of the waiting records
    begins_upload: bool = False  # whether it is the only one, and may be the first of many


class _Task(NamedTuple):
    request: Request
    earliest: int
    records: Sequence[LateRecord]
    own: LateRecord | None  # the request's record, if it is late


class _Attempt(NamedTuple):
    tasks: Sequence[_Task]
    revisions: list[Revision]
    script: Script
    runs: list[tuple[Run, Ints]]  # each with its commands' places in the script
    saved: list[bytes]  # the entities' rows before

    @property
    def conflicts(self) -> list[Rejected]:
        return [each for run, _ in self.runs for each in run.outcome.rejections if each.reason == "impossible"]


def keep_pages(compiled: CompiledModel, store: EntityStore, paging: Paging) -> None:
    store.pages.update(paging.changes)
    drop_old_pages(compiled, store.pages, paging.sealed)


class Reviser:
    """Serves one part of a batch, and owns the pieces of its outcome that come after the first."""

    def __init__(self, runner: Runner, store: EntityStore, counts: Counter[str]) -> None:
        self.pieces: list[tuple[Outcome, Ints]] = []  # each with the record that each of its own is for
        self.rejections: list[Rejected] = []
        self._runner = runner
        self._compiled = runner.compiled
        self._store = store
        self._counts = counts

    def _keep(self, run: Run) -> None:
        self._counts.update(run.counts)
        for paging in run.pagings.values():
            keep_pages(self._compiled, self._store, paging)

    def apply(self, part: Part, records: Ints) -> Run:
        """`part` has these records of the batch, or commands in their place."""
        run = self._runner.run(part)
        self._keep(run)
        self.pieces.append((run.outcome, records))
        self.rejections += [each._replace(record=int(records[each.record])) for each in run.outcome.rejections]
        return run

    def revise(self, requests: Sequence[Request]) -> None:
        for first in range(0, len(requests), _TOGETHER):
            self._revise(list(map(self._task, requests[first : first + _TOGETHER])))
        for request in requests:
            self._store.drop_waiting(request.entity)
        rows = [request.row for request in requests]
        self._compiled.active.cache.entities["waiting"][rows] = 0
        drop_old_pages(self._compiled, self._store.pages, rows)

    def _task(self, request: Request) -> _Task:
        records = list(map(decode_late, self._store.get_waiting(request.entity)))
        return _Task(request, self._earliest(records), records, records[-1] if request.is_late else None)

    def _earliest(self, records: Sequence[LateRecord]) -> int:
        return slice_of(self._compiled.timing, min(record.time for record in records))

    def _revise(self, tasks: Sequence[_Task]) -> None:
        """Nearly always at the first attempt. If not, halving finds the entities that have impossible evidence."""
        attempt = self._attempt(tasks)
        if not attempt.conflicts:
            self._accept(attempt)
            return
        self._undo(attempt)
        if len(tasks) > 1:
            self._revise(tasks[: len(tasks) // 2])
            self._revise(tasks[len(tasks) // 2 :])
            return
        # A change of model may have made stored slices impossible by themselves. Those are withdrawn first.
        (task,) = tasks
        self._accept(self._attempt([task._replace(records=[])]))
        self._sift(task)

    def _sift(self, task: _Task) -> None:
        """Rejects each late record that is impossible together with the stored slices and those that came before it."""
        attempt = self._attempt([task._replace(earliest=self._earliest(task.records))])
        if not attempt.conflicts:
            self._accept(attempt)
            return
        self._undo(attempt)
        half = len(task.records) // 2
        if half:
            self._sift(task._replace(records=task.records[:half]))
            self._sift(task._replace(records=task.records[half:]))
            return
        conflict = attempt.conflicts[0]
        if conflict.withdrawal:
            message = conflict_message(self._compiled.timing, self._earliest(task.records), conflict.withdrawal)
            conflict = conflict._replace(message=message)
        self._reject(task, task.records[0], conflict)

    def _attempt(self, tasks: Sequence[_Task]) -> _Attempt:
        compiled = self._compiled
        entities = compiled.active.cache.entities
        lead = compiled.timing.kept + compiled.timing.recent
        saved = compiled.active.copies(np.array([task.request.row for task in tasks]))
        revisions = []
        for task, stored in zip(tasks, saved, strict=True):
            entity = task.request.entity
            row = task.request.row
            stretch = read_stretch(self._store.pages, entity, stored, task.earliest, lead)
            entities["last_page"][row] = stretch.page_number
            entities["paged"][row] -= stretch.paged
            revisions.append(Revision(entity, row, task.earliest, stretch, task.records))
        script = write_script(compiled, revisions)
        return _Attempt(tasks, revisions, script, list(script.run(self._runner)), saved)

    def _undo(self, attempt: _Attempt) -> None:
        for revision, stored in zip(attempt.revisions, attempt.saved, strict=True):
            self._compiled.active.put_back(revision.row, stored)

    def _accept(self, attempt: _Attempt) -> None:
        superseded: Changes = {}
        for task, revision, stored in zip(attempt.tasks, attempt.revisions, attempt.saved, strict=True):
            later_pages = range(revision.stretch.page_number + 1, Header.of(stored).last_page + 1)
            superseded.update({page_key(revision.entity, number): None for number in later_pages})
            self._charge(task.request, revision)
        self._store.pages.update(superseded)
        script = attempt.script
        records = np.array([task.request.record for task in attempt.tasks])[script.revisions]
        for run, commands in attempt.runs:
            self._keep(run)
            for rejected in run.outcome.rejections:
                command = commands[rejected.record]
                task = attempt.tasks[script.revisions[command]]
                if script.records[command] == NONE or rejected.withdrawal:
                    self.rejections.append(rejected._replace(record=task.request.record))
                else:
                    self._reject(task, task.records[script.records[command]], rejected)
            unheard = np.zeros(len(commands), bool)
            self.pieces.append((run.outcome._replace(accepted=unheard), records[commands]))

    def _charge(self, request: Request, revision: Revision) -> None:
        """Also notes how many more slices would fill the gap in which an upload has begun."""
        entity = self._compiled.active.cache.entities[request.row]
        numbers = revision.stretch.numbers
        place = int(numbers.searchsorted(revision.earliest))
        entity["debt"] = min(entity["debt"], DEBT_LIMIT) + len(numbers) - place + len(revision.records)
        in_gap = place < len(numbers) and numbers[place] > revision.earliest
        if request.begins_upload and in_gap and not entity["missing"]:
            before = numbers[place - 1] if place else revision.earliest - 1
            entity["missing"] = numbers[place] - before - 2
            entity["last_late"] = revision.earliest

    def _reject(self, task: _Task, record: LateRecord, rejected: Rejected) -> None:
        """A record that has waited was accepted when it came, so it is withdrawn."""
        withdrawal = None if record is task.own else record.withdrawal(self._compiled.timing, task.request.entity)
        self.rejections.append(rejected._replace(record=task.request.record, withdrawal=withdrawal))
