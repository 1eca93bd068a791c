"""Takes a batch through the windows in waves, each with at most one record of any entity."""

from streamdbn.arrays import Ints, Record
from streamdbn.native.jit import entry, inline
from streamdbn.tracking.execution import Machine, execute
from streamdbn.tracking.signals.drivers import explain
from streamdbn.tracking.signals.judging import (
    BY_DELETE,
    BY_RESET,
    HEARD_AGAIN,
    judge,
    newest_post,
    report_silence,
    resolve,
)
from streamdbn.tracking.signals.thinning import thin
from streamdbn.tracking.state import (
    DELETE,
    EXPLAIN,
    FIRST_SCRATCH,
    FLUSH,
    LOOK,
    NOTICES,
    RESET,
    SILENT,
    Batch,
    Fleet,
    Work,
)
from streamdbn.tracking.stored.rows import clear
from streamdbn.tracking.window.drafts import commit, draft, roll_back
from streamdbn.tracking.window.steps import list_steps


@inline
def _chain(fleet: Fleet, work: Work, rows: Ints) -> None:
    """Links each record to its entity's next, and leaves the entity's first in `waiting`."""
    for row in rows:
        fleet.entities[row].waiting = -1
    for record in range(len(rows) - 1, -1, -1):
        entity = fleet.entities[rows[record]]
        work.successor[record], entity.waiting = entity.waiting, record
        work.spans[record, 0], work.spans[record, 1] = -1, 0


@inline
def _open(machine: Machine, fleet: Fleet, batch: Batch, work: Work, job: Record, order: Ints) -> bool:
    """False if the record needs no propagation."""
    kind, timing = batch.kinds[job.record], machine.timing
    if kind < FLUSH and (len(machine.rules.alerts) or kind == DELETE):
        number = (batch.times[job.record] - timing.offset) // timing.slice
        if kind == SILENT:
            report_silence(fleet, work, job, batch.sources[job.record], number)
            return False
        resolve(machine.rules, fleet, work, job, number, BY_DELETE if kind == DELETE else HEARD_AGAIN)
        if kind == DELETE:
            clear(fleet, job.row)
            fleet.entities[job.row].dirty = 1
            return False
    return draft(timing, machine.shape, fleet, batch, work, job, order)


@inline
def _accept(machine: Machine, fleet: Fleet, batch: Batch, work: Work, job: Record, order: Ints) -> None:
    kind, timing = batch.kinds[job.record], machine.timing
    if kind < LOOK:
        thin(machine.thinning, fleet, work, job, order, kind == RESET)
    commit(timing, machine.shape, fleet, batch, work, job, order)
    work.spans[job.record, 0], work.spans[job.record, 1] = job.first_post, job.length - job.first
    if kind == RESET:
        resolve(machine.rules, fleet, work, job, (batch.times[job.record] - timing.offset) // timing.slice, BY_RESET)
    post = newest_post(fleet, work, job)
    if post >= 0 and len(machine.rules.alerts) and (kind <= RESET or kind == EXPLAIN):
        judge(machine.rules, fleet, work, job, post, kind == EXPLAIN)


@inline
def _settle(machine: Machine, fleet: Fleet, batch: Batch, work: Work, job: Record, order: Ints) -> None:
    if job.failed < 0:
        _accept(machine, fleet, batch, work, job, order)
    elif roll_back(machine.shape, fleet, batch, work, job, order):
        work.spans[job.record, 0] = job.first_post
        return
    job.record = work.successor[job.record]


@entry
def track(
    machine: Machine, fleet: Fleet, batch: Batch, rows: Ints, work: Work, trials: Work, scratch: int, published: Ints
) -> int:
    """Applies every record. Lists its posts in `published`, in the order of the records, and returns their number.

    A job stays with one entity until that has no record left, so the entity's state is read from memory once.
    """
    _chain(fleet, work, rows)
    unclaimed, jobs, room = 0, 0, len(work.steps) // len(work.jobs)
    while jobs or unclaimed < len(rows):
        busy = 0
        for number in range(len(work.jobs)):
            job, order = work.jobs[busy], work.drafts[busy]
            job.record = work.jobs[number].record if number < jobs else -1
            while job.record >= 0 or unclaimed < len(rows):
                if job.record < 0:
                    job.record = unclaimed if fleet.entities[rows[unclaimed]].waiting == unclaimed else -1
                    unclaimed += 1
                    continue
                job.row, job.end = rows[job.record], busy * room
                if _open(machine, fleet, batch, work, job, order):
                    list_steps(machine.timing, machine.shape, fleet, work, job, order, FIRST_SCRATCH + busy * scratch)
                    busy += 1
                    break
                job.record = work.successor[job.record]
            if number >= jobs and unclaimed == len(rows):
                break
        jobs = busy
        execute(machine, fleet, work, jobs)
        explained = work.counters[NOTICES]
        for number in range(jobs):
            _settle(machine, fleet, batch, work, work.jobs[number], work.drafts[number])
        explain(machine, fleet, work, trials, explained, scratch)
    count = 0
    for record in range(len(rows)):
        for k in range(work.spans[record, 1]):
            published[count], count = work.spans[record, 0] + k, count + 1
    return count
