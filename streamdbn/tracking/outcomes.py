"""What came of a part of a batch, copied out of the working memory."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdbn.arrays import Floats, Ints, Records
from streamdbn.config.forecasts import EXPECTED
from streamdbn.tracking.commands import NO_RECORD
from streamdbn.tracking.compiled import CompiledModel
from streamdbn.tracking.lists import read_items
from streamdbn.tracking.waves import posteriors_in_order
from streamdbn.tracking.window.explanations import Rejected, explain
from streamdbn.tracking.work import NONE, Work


class Departures(NamedTuple):
    """Each entity's are in order."""

    entries: Records  # of DEPARTURE
    evidence: Floats  # [entries, evidence columns]
    logs: Records  # those of all the entries, end to end


class Outcome(NamedTuple):
    """In the order of the records. Every `record` counts within the part."""

    entities: Sequence[str]  # [records]
    origins: Ints  # [records]: the index in the batch, or NO_RECORD for a command
    owners: Ints  # [records]: which of the batch's trackers it is for
    kinds: NDArray[np.int8]  # [records]
    rows: Ints  # [records]: the entity's row in the cache, until that is next emptied
    posteriors: Records  # those that are held back too
    results: Floats  # [posteriors, result columns]
    rejections: list[Rejected]
    alert_events: Records
    departures: Departures | None  # if the tracker hands them over
    accepted: NDArray[np.bool_]  # [records]


def read_outcome(
    compiled: CompiledModel, work: Work, entities: Sequence[str], kinds: NDArray[np.int8], rows: Ints
) -> Outcome:
    """As of commands to one tracker. The caller knows if `origins` and `owners` are otherwise."""
    counts = work.counts[0]
    places = np.empty(counts["posteriors"], np.int64)
    places = places[: posteriors_in_order(work.outcomes[: len(rows)], places)]
    events = work.alert_events[: counts["alert_events"]]
    if len(events):
        _describe_events(compiled, work, events)
    order = events["record"].argsort(kind="stable")
    return Outcome(
        entities,
        origins=np.full(len(rows), NO_RECORD),
        owners=np.zeros(len(rows), np.int64),
        kinds=kinds,
        rows=rows,
        posteriors=work.posteriors.take(places),
        results=work.results.take(places, axis=0),
        rejections=_rejections(compiled, work, entities),
        alert_events=events.take(order),
        departures=_departures(work) if work.hands_over else None,
        accepted=work.outcomes["accepted"][: len(rows)] > 0,
    )


def joined(whole: Outcome, pieces: Sequence[tuple[Outcome, Ints]], rejections: list[Rejected]) -> Outcome:
    """Adds later outcomes to one, as if all had come of its records.

    Each piece comes with the record that each of its own is for. `rejections` stand in place of theirs.
    """
    outcomes = [whole, *(outcome for outcome, _ in pieces)]
    records = [np.arange(len(whole.rows)), *(own for _, own in pieces)]

    def renumbered(parts: Iterable[Records]) -> Records:
        parts = list(parts)
        found = np.concatenate(parts, dtype=parts[0].dtype)
        found["record"] = np.concatenate([own[part["record"]] for own, part in zip(records, parts, strict=True)])
        return found

    posteriors = renumbered(each.posteriors for each in outcomes)
    order = posteriors["record"].argsort(kind="stable")
    events = renumbered(each.alert_events for each in outcomes)
    accepted = np.zeros(len(whole.rows), bool)
    for outcome, own in zip(outcomes, records, strict=True):
        accepted[own[outcome.accepted]] = True
    departures = None
    if handed := [each.departures for each in outcomes if each.departures]:
        entries, evidence, logs = zip(*handed, strict=True)
        log = np.concatenate(logs, dtype=logs[0].dtype)
        departures = Departures(renumbered(entries), np.concatenate(evidence), log)
    return whole._replace(
        posteriors=posteriors[order],
        results=np.concatenate([each.results for each in outcomes])[order],
        rejections=sorted(whole.rejections + rejections, key=lambda rejected: rejected.record),
        alert_events=events[events["record"].argsort(kind="stable")],
        departures=departures,
        accepted=accepted,
    )


def _describe_events(compiled: CompiledModel, work: Work, events: Records) -> None:
    """Copies in what their posteriors say of their drivers."""
    columns = compiled.result_columns
    judged = events["judged"] != NONE
    events["approximate"] = judged & (work.posteriors["approximate"][events["judged"]] > 0)
    events["stuck"] = False
    events["expected"] = np.nan
    if not (columns.stuck or columns.expected):
        return
    names = list(compiled.config.model.variables)
    for event in np.flatnonzero(events["driver_count"]).tolist():
        results = work.results[events["judged"][event]]
        for place, column in enumerate(events["drivers"][event, : events["driver_count"][event]].tolist()):
            if (stuck := columns.stuck.get(names[column])) is not None:
                events["stuck"][event, place] = results[stuck]
            if (first := columns.expected.get(names[column])) is not None:
                events["expected"][event, place] = results[first : first + len(EXPECTED)]


def _rejections(compiled: CompiledModel, work: Work, entities: Sequence[str]) -> list[Rejected]:
    found = work.rejections[: work.counts[0]["rejections"]].tolist()
    rejections = [
        explain(compiled.slicing, compiled.columns, entities, fields, findings)
        for fields, findings in zip(found, work.findings, strict=False)
    ]
    return sorted(rejections, key=lambda rejected: rejected.record)


def _departures(work: Work) -> Departures:
    count = work.counts[0]["departures"]
    return Departures(
        work.departures[:count].copy(), work.departed[:count].copy(), read_items(work.departed_logs, 0).copy()
    )
