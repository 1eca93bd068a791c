"""Keeps each alert's last firing and last resolving with its entity, so that they can be shown at any later time."""

import numpy as np

from streamdbn.arrays import Records
from streamdbn.tracking.cache import KEPT_EVENT, MOST_DRIVERS
from streamdbn.tracking.compiled import CompiledModel
from streamdbn.tracking.state import NEVER
from streamdbn.tracking.stored.slices import NO_COLUMN
from streamdbn.tracking.work import ALERT_EVENT, NONE

_AS_THEY_ARE = ("changes", "number", "cause", "approximate", "value")


def keep_events(compiled: CompiledModel, events: Records) -> None:
    """The tracking has already noted which events are to be kept, by their `changes`."""
    kept = compiled.active.cache.kept_events
    events = events[kept["changes"][events["row"], events["alert"], events["changes"] % 2] == events["changes"]]
    in_use = np.arange(MOST_DRIVERS) < events["driver_count"][:, None]
    has_expected = in_use & ~np.isnan(events["expected"][:, :, 0])
    copies = np.zeros(len(events), KEPT_EVENT)
    for field in (*_AS_THEY_ARE, "driver_count"):
        copies[field] = events[field]
    copies["drivers"][in_use] = compiled.form.slices.ids[events["drivers"][in_use]]
    copies["effects"][in_use] = events["effects"][in_use]
    copies["stuck"][in_use] = events["stuck"][in_use]
    copies["has_expected"] = has_expected
    copies["expected"][has_expected] = events["expected"][has_expected]
    kept[events["row"], events["alert"], events["changes"] % 2] = copies


def kept_events(compiled: CompiledModel, row: int) -> Records:
    """Each alert's last firing and any resolving since. A driver that the model no longer has is left out."""
    kept = []
    for alert, (resolving, firing) in enumerate(compiled.active.cache.kept_events[row, : compiled.rules.configured]):
        if firing["changes"]:
            kept.append((alert, firing))
        if resolving["changes"] > firing["changes"]:
            kept.append((alert, resolving))
    events = np.zeros(len(kept), ALERT_EVENT)
    events["row"] = row
    events["posterior"] = NONE
    events["judged"] = NONE
    events["deadline"] = NEVER
    events["expected"] = np.nan
    for event, (alert, own) in zip(events, kept, strict=True):
        event["alert"] = alert
        for field in _AS_THEY_ARE:
            event[field] = own[field]
        drivers = own["driver_count"] if own["changes"] % 2 else 0
        columns = compiled.form.slices.columns[own["drivers"][:drivers]]
        for place, driver in enumerate(np.flatnonzero(columns != NO_COLUMN)):
            event["driver_count"] += 1
            event["drivers"][place] = columns[driver]
            event["effects"][place] = own["effects"][driver]
            event["stuck"][place] = own["stuck"][driver]
            if own["has_expected"][driver]:
                event["expected"][place] = own["expected"][driver]
    return events[events["number"].argsort(kind="stable")]
