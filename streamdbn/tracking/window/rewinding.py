"""Gets an entity out of a burst of times that were too far ahead, however long the burst was.

Once a burst has been retired into the checkpoint, every right time is late. So the checkpoint from before the latest
*leap* in an entity's times is kept as a *fallback*. A run of late records that cannot be old ones sent again shows that
the clock has been put right, and the entity is then rewound.
"""

from streamdbn.arrays import Ints, Record
from streamdbn.native.jit import apart, inline
from streamdbn.tracking.cache import EntityCache, empty_window, fallback_slot
from streamdbn.tracking.state import NEVER
from streamdbn.tracking.window.departures import announce, drop_journal
from streamdbn.tracking.window.slicing import Slicing, reject, withdraw
from streamdbn.tracking.work import Departure, Reason, Work

_LEAP = 16  # times the usual spacing of an entity's slices
_SHORTEST_RUN = 16
# The more slices a rewind would withdraw, the longer the run must be, in case it is only a late upload.
_SLICES_PER_LATE_ONE = 16
_LONGEST_RUN = 256
_STEP_BACK_SLACK = 4  # times the usual spacing


@inline
def _usual_spacing(cache: EntityCache, slots: Ints) -> int:
    if len(slots) < 2:
        return 1
    return int(max(1, (cache.slots[slots[-1]].number - cache.slots[slots[0]].number) // (len(slots) - 1)))


@inline
def is_leap(cache: EntityCache, earlier: Ints, number: int) -> bool:
    """Whether a slice lies unusually far after these slots. Fewer than two do not show what is usual."""
    if len(earlier) < 2:
        return False
    gap = number - cache.slots[earlier[-1]].number
    return bool(gap > _LEAP and (gap - 1) // _LEAP >= _usual_spacing(cache, earlier))


@inline
def _copy_checkpoint(cache: EntityCache, source: int, target: int) -> None:
    cache.slots[target] = cache.slots[source]
    for k in range(cache.beliefs.shape[1]):
        cache.beliefs[target, k] = cache.beliefs[source, k]
    for k in range(cache.scores.shape[1]):
        cache.scores[target, k] = cache.scores[source, k]


@inline
def _note_leap(cache: EntityCache, row: int, before: int, landing: int, source: int) -> None:
    cache.entities[row].has_fallback = 1
    cache.entities[row].edition += 1
    fallback = cache.fallbacks[row]
    fallback.has_checkpoint = 0
    fallback.before = before
    fallback.landing = landing
    fallback.source = source
    fallback.retired_count = 0


@inline
def _still_leaps(cache: EntityCache, order: Ints, position: int) -> bool:
    """Later records may have filled the gap."""
    slot = cache.slots[order[position]]
    return bool(slot.leapt and position > 0 and slot.number - cache.slots[order[position - 1]].number > _LEAP)


@inline
def before_retiring(cache: EntityCache, row: int, order: Ints, position: int) -> None:
    """The belief of the slice before this position must be up to date."""
    slot = cache.slots[order[position]]
    if not _still_leaps(cache, order, position) or slot.number < cache.entities[row].revised_from:
        return
    _note_leap(cache, row, cache.slots[order[position - 1]].number, slot.number, slot.source)
    cache.fallbacks[row].has_checkpoint = 1
    cache.fallbacks[row].retired_count = cache.entities[row].retired_count
    _copy_checkpoint(cache, order[position - 1], fallback_slot(cache, row))


@apart
def before_reset(cache: EntityCache, job: Record) -> None:
    """A reset's time can be wrong too. The repair was real, though, so a rewind past it begins a new history."""
    entity = cache.entities[job.row]
    ended = cache.order[job.row, : job.ended]
    fallback = cache.fallbacks[job.row]
    if entity.has_fallback:
        _note_leap(cache, job.row, fallback.before, fallback.landing, fallback.source)
    for position in range(entity.retired, len(ended)):
        if _still_leaps(cache, ended, position):
            slot = cache.slots[ended[position]]
            _note_leap(cache, job.row, cache.slots[ended[position - 1]].number, slot.number, slot.source)
    if not len(ended):
        if entity.reset_at == NEVER:
            _note_leap(cache, job.row, NEVER, job.number, job.source)
    elif job.number < cache.slots[ended[-1]].number:
        # A counter has started again, and its old numbers mean nothing now.
        entity.has_fallback = 0
    elif is_leap(cache, ended, job.number):
        _note_leap(cache, job.row, cache.slots[ended[-1]].number, job.number, job.source)


@inline
def _extend_run(cache: EntityCache, job: Record, spacing: int) -> None:
    entity = cache.entities[job.row]
    fallback = cache.fallbacks[job.row]
    goes_back = (entity.late_last - job.number) // _LEAP >= spacing
    enters_leap = entity.has_fallback and entity.late_first <= fallback.before < job.number < fallback.landing
    if not entity.late_count or goes_back or enters_leap:
        entity.late_count = 1
        entity.late_first = job.number
    elif job.number > entity.late_last:
        entity.late_count += 1
    else:
        return
    entity.late_last = job.number
    entity.changed = 1


@inline
def _run_undoes_leap(cache: EntityCache, row: int, spacing: int) -> bool:
    """It began among the slices that were leapt over, or the times have stepped back by as much as they leapt."""
    entity = cache.entities[row]
    fallback = cache.fallbacks[row]
    if not entity.has_fallback or fallback.before == NEVER or entity.late_first <= fallback.before:
        return False
    at_stake = entity.retired_count - fallback.retired_count
    if entity.late_count < min(max(at_stake // _SLICES_PER_LATE_ONE, _SHORTEST_RUN), _LONGEST_RUN):
        return False
    if entity.late_first < fallback.landing:
        return True
    if not entity.length:
        return False
    step_back = cache.slots[cache.order[row, entity.length - 1]].number - entity.late_first
    shortfall = fallback.landing - fallback.before - step_back
    return bool(shortfall >= 0 and shortfall // _STEP_BACK_SLACK <= spacing)


@inline
def _run_outweighs_history(cache: EntityCache, job: Record) -> bool:
    """Records sent again cannot cover more slices than the history has, unless they are from before its reset."""
    entity = cache.entities[job.row]
    began_with_reset = entity.has_fallback and cache.fallbacks[job.row].before == NEVER
    if job.time < entity.reset_at and not began_with_reset:
        return False
    slices = entity.retired_count + entity.length - entity.retired
    return bool(entity.late_count > slices and entity.late_count >= _SHORTEST_RUN)


@inline
def _rewind(slicing: Slicing, cache: EntityCache, work: Work, job: Record, to_checkpoint: bool) -> None:
    entity = cache.entities[job.row]
    fallback = cache.fallbacks[job.row]
    order = cache.order[job.row]
    if to_checkpoint:
        rejection = reject(work, job, Reason.REWOUND_RETIRED, fallback.landing)
        rejection.source = fallback.source
        rejection.amount = entity.retired_count - fallback.retired_count
    elif entity.retired_count:
        rejection = reject(work, job, Reason.REWOUND_ALL, job.number)
        rejection.source = job.source
        rejection.amount = entity.retired_count
    for slot in order[entity.retired : entity.length]:
        withdraw(slicing, cache, work, job, Reason.REWOUND_OPEN, slot)
    announce(work, job, Departure.REWIND, fallback.before if to_checkpoint else NEVER)
    empty_window(entity)
    drop_journal(cache, work, job)
    entity.judged = NEVER
    if to_checkpoint:
        _copy_checkpoint(cache, fallback_slot(cache, job.row), order[0])
        entity.has_origin = 0
        entity.length = 1
        entity.has_checkpoint = 1
        entity.retired = 1
        entity.fresh = 1
        entity.retired_count = fallback.retired_count
    if job.time < entity.reset_at:
        # If the reset's time was right after all, it must still happen.
        entity.pending_reset = entity.reset_at
        entity.reset_at = NEVER


@apart
def rewind_for(slicing: Slicing, cache: EntityCache, work: Work, job: Record) -> bool:
    """Call for each late record. True if the entity has been rewound, so that the record is no longer late."""
    entity = cache.entities[job.row]
    if entity.waiting:
        return False
    spacing = _usual_spacing(cache, cache.order[job.row, : entity.length])
    _extend_run(cache, job, spacing)
    if job.number != entity.late_last:
        return False
    undoes_leap = _run_undoes_leap(cache, job.row, spacing)
    if not (undoes_leap or _run_outweighs_history(cache, job)):
        return False
    _rewind(slicing, cache, work, job, undoes_leap and cache.fallbacks[job.row].has_checkpoint > 0)
    return True
