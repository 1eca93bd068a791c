"""Judges an entity's alerts after each of its records."""

import math
from typing import NamedTuple

import numpy as np

from streamdbn.arrays import Floats, Ints, Record, Records
from streamdbn.config import Config
from streamdbn.native.jit import inline, shared
from streamdbn.native.lanes import Pointer, pointer, shift
from streamdbn.tracking.result_columns import ResultColumns
from streamdbn.tracking.state import ALERTS, JUDGED, NEVER, NOTICES, Fleet, Work

# Kinds of rule
PROBABILITY, LIFE, SURPRISE, SILENT = range(4)
# What is kept of each alert. It is firing after an odd number of changes. The streak is that of the slices before the
# one last judged, whose own verdict can still be revised.
CHANGES, STREAK, VERDICT, CHANGED_IN_SLICE = range(4)
KEPT = 4
# Why a notice was given
CAUSES = ("level", "reset", "delete", "silence", "heard", "asked")
LEVEL, BY_RESET, BY_DELETE, SILENCE, HEARD_AGAIN, ASKED = range(len(CAUSES))
# A slice is no longer the newest once this many have opened before it.
PASSED_OVER = 3

_INTEGERS = [(name, np.int64) for name in ("kind", "column", "hold", "explained", "sign")]
_RULE = np.dtype([*_INTEGERS, ("raise_at", np.float64), ("clear_at", np.float64)])


class Rules(NamedTuple):
    alerts: Records
    sensors: Ints  # the evidence columns that can be drivers


def read_rules(config: Config, result_columns: ResultColumns) -> Rules:
    kinds = {"probability": PROBABILITY, "life": LIFE, "surprise": SURPRISE, "silent": SILENT}
    alerts = [
        (
            kinds[a.subject.kind],
            result_columns.watched.get(name, 0),
            a.hold,
            a.explained_slices,
            1 - 2 * a.falling,
            a.raise_at,
            a.clear_at,
        )
        for name, a in config.alerts.items()
    ]
    sensors = [k for k, v in enumerate(config.model.variables.values()) if v.reported and not v.regime]
    return Rules(np.array(alerts, _RULE), np.array(sensors, np.int64))


@shared
def value_of(kind: int, column: int, result: Floats) -> float:
    """What a rule compares with its levels. From Python, `result` may be [columns, posts]."""
    return result[column] / (result[column] + result[column + 1]) if kind == PROBABILITY else result[column]  # type: ignore[no-any-return]


@inline
def _kept(fleet: Fleet, row: int, alert: int) -> Pointer:
    return shift(pointer(fleet.watch[row]), ALERTS + KEPT * alert)


@inline
def _notice(fleet: Fleet, work: Work, job: Record, alert: int, number: int, cause: int) -> Record:
    notice = work.notices[work.counters[NOTICES]]
    work.counters[NOTICES] += 1
    notice.record, notice.row, notice.alert, notice.number, notice.cause = job.record, job.row, alert, number, cause
    notice.changes, notice.post, notice.value, notice.named = _kept(fleet, job.row, alert)[CHANGES], -1, math.nan, 0
    return notice


@inline
def _change(fleet: Fleet, work: Work, job: Record, alert: int, number: int, cause: int) -> Record:
    kept = _kept(fleet, job.row, alert)
    kept[CHANGES], kept[STREAK], kept[VERDICT], kept[CHANGED_IN_SLICE] = kept[CHANGES] + 1, 0, 0, cause == LEVEL
    fleet.entities[job.row].dirty = 1
    return _notice(fleet, work, job, alert, number, cause)


@inline
def resolve(rules: Rules, fleet: Fleet, work: Work, job: Record, number: int, cause: int) -> None:
    """Ends the entity's alerts: those of silence if it has been heard again, and otherwise all."""
    for alert in range(len(rules.alerts)):
        if cause != HEARD_AGAIN or rules.alerts[alert].kind == SILENT:
            kept = _kept(fleet, job.row, alert)
            kept[STREAK] = kept[VERDICT] = kept[CHANGED_IN_SLICE] = 0
            if kept[CHANGES] % 2:
                _change(fleet, work, job, alert, number, cause)


@inline
def report_silence(fleet: Fleet, work: Work, job: Record, alert: int, number: int) -> None:
    entity = fleet.entities[job.row]
    if (entity.length or entity.reset_at != NEVER) and not _kept(fleet, job.row, alert)[CHANGES] % 2:
        _change(fleet, work, job, alert, number, SILENCE)


@inline
def newest_post(fleet: Fleet, work: Work, job: Record) -> int:
    """After the job's commit: the post of the entity's newest slice, or -1 if the job has not revised that."""
    entity, end = fleet.entities[job.row], job.first_post + job.length - job.first
    for position in range(entity.length - 1, max(entity.based, entity.length - (job.length - job.first)) - 1, -1):
        if fleet.slots[fleet.order[job.row, position]].passed < PASSED_OVER:
            post = end - (entity.length - position)
            work.posts[post].newest = 1
            return int(post)
    return -1


@inline
def judge(rules: Rules, fleet: Fleet, work: Work, job: Record, post: int, asked: bool) -> None:
    """If `asked`, it changes nothing, and gives a notice of how each alert stands."""
    number, before = work.posts[post].number, fleet.watch[job.row, JUDGED]
    for alert in range(len(rules.alerts)):
        rule, kept = rules.alerts[alert], _kept(fleet, job.row, alert)
        if rule.kind == SILENT:
            continue
        value = value_of(rule.kind, rule.column, work.results[post])
        if asked:
            notice = _notice(fleet, work, job, alert, number, ASKED)
            notice.post, notice.value = post, value
            continue
        if number > before:
            kept[STREAK] = kept[STREAK] + 1 if kept[VERDICT] else 0
        kept[CHANGED_IN_SLICE] &= number == before
        raised = rule.sign * value >= rule.sign * rule.raise_at
        kept[VERDICT] = (rule.sign * value <= rule.sign * rule.clear_at and not raised) if kept[CHANGES] % 2 else raised
        if kept[VERDICT] and kept[STREAK] + 1 >= rule.hold and not kept[CHANGED_IN_SLICE]:
            notice = _change(fleet, work, job, alert, number, LEVEL)
            notice.post, notice.value = post if kept[CHANGES] % 2 else -1, value
    fleet.watch[job.row, JUDGED] = before if asked else number
