"""Fires and resolves an entity's alerts of silence. Only a record that is accepted counts as hearing from it."""

from typing import NamedTuple

import numpy as np

from streamdbn.arrays import Ints, Record, Records
from streamdbn.native.jit import inline
from streamdbn.tracking.cache import EntityCache, exists
from streamdbn.tracking.signals.judging import Cause, change, is_firing
from streamdbn.tracking.signals.rules import AlertRules, Watched
from streamdbn.tracking.state import NEVER
from streamdbn.tracking.timing import Timing, slice_of
from streamdbn.tracking.work import Work


class Hearing(NamedTuple):
    """How the stream's clock stands at each record. It is empty unless the config has an alert of silence."""

    watermarks: Ints
    heard: Ints  # when the record counts as heard
    forgiven: Ints  # [records, alerts]: no silence before this counts

    def select(self, records: Ints | slice) -> "Hearing":
        if not len(self.watermarks):
            return self
        return Hearing(self.watermarks[records], self.heard[records], self.forgiven[records])


def date_events(events: Records, moments: Ints, watermarks: Ints) -> None:
    """Fills in each event's `moment`, given that of each record and the watermarks of the whole batch.

    Rejected records can put off the finding of a silence. It is dated when the watermark passed its deadline, so that
    the order of events does not depend on the size of batches.
    """
    events["moment"] = moments[events["record"]]
    falls = np.flatnonzero(np.diff(watermarks.clip(min=-(2**62))) < 0) + 1
    for index in np.flatnonzero(events["deadline"] != NEVER):
        event = events[index]
        rising_from = falls[falls <= event["moment"]].max(initial=0)
        passed = watermarks[rising_from : event["moment"]].searchsorted(event["deadline"], "right")
        event["moment"] = rising_from + passed


NO_HEARING = Hearing(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros((0, 0), np.int64))


@inline
def fire_if_silent(
    rules: AlertRules, timing: Timing, cache: EntityCache, work: Work, job: Record, hearing: Hearing
) -> None:
    entity = cache.entities[job.row]
    watermark = hearing.watermarks[job.record]
    if watermark == NEVER or not exists(entity):
        return
    for alert in range(rules.configured):
        rule = rules.alerts[alert]
        if rule.watched != Watched.SILENT or is_firing(cache.alerts[job.row, alert]):
            continue
        since = hearing.forgiven[job.record, alert]
        # A time further ahead than this dates from before the watermark was put back.
        if entity.heard <= watermark + rule.after:
            since = max(since, entity.heard)
        deadline = since + rule.after
        if deadline < watermark:
            event = change(cache, work, job, alert, slice_of(timing, deadline), Cause.SILENCE)
            event.deadline = deadline


@inline
def hear(rules: AlertRules, cache: EntityCache, work: Work, job: Record, hearing: Hearing) -> None:
    """Also for an entity's very first record, usable or not, from which its silence counts."""
    entity = cache.entities[job.row]
    entity.heard = hearing.heard[job.record]
    entity.noticed = 1
    entity.changed = 1
    for alert in range(rules.configured):
        if rules.alerts[alert].watched == Watched.SILENT and is_firing(cache.alerts[job.row, alert]):
            change(cache, work, job, alert, job.number, Cause.HEARD)
