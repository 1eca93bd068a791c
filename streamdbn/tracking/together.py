"""Applies one batch of records to the trackers that they are for, each with its own timers."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from streamdbn.arrays import Ints
from streamdbn.tracking.commands import NO_RECORD, Command, with_commands
from streamdbn.tracking.outcomes import Outcome
from streamdbn.tracking.running import run_parts, shares_of
from streamdbn.tracking.signals.silence import NO_HEARING, Hearing, date_events
from streamdbn.tracking.state import Batch
from streamdbn.tracking.tracker import Tracker


def apply_together(
    trackers: Sequence[Tracker], owners: Ints, entities: Sequence[str], batch: Batch, counts: Counter[str], now: int
) -> Iterator[Outcome]:
    """Takes the records in order, a part at a time. `owners` never falls, and no tracker may have anything pending."""
    if not entities:
        return
    commands, hearings = _start_timers(trackers, owners, entities, batch, now)
    merged = with_commands(entities, batch, commands)
    owners = owners[merged.moments]
    if not hearings:
        yield from run_parts(trackers, owners, merged, NO_HEARING, counts)
        return
    hearing = Hearing(*map(np.concatenate, zip(*hearings.values(), strict=True)))
    # From here on, a moment counts among its own tracker's records.
    moments = merged.moments - merged.moments[owners.searchsorted(owners)]
    unheard: dict[int, dict[str, None]] = defaultdict(dict)
    done = 0
    for outcome in run_parts(trackers, owners, merged, hearing.select(merged.moments), counts):
        for record in np.flatnonzero(~outcome.accepted & (outcome.origins != NO_RECORD)).tolist():
            unheard[int(outcome.owners[record])][outcome.entities[record]] = None
        _date_events(outcome, moments[done:], hearings)
        done += len(outcome.rows)
        yield outcome
    for owner, names in unheard.items():
        for outcome in _check_unheard(trackers[owner], list(names), hearings[owner], counts):
            yield outcome._replace(owners=np.full(len(outcome.rows), owner))


def _start_timers(
    trackers: Sequence[Tracker], owners: Ints, entities: Sequence[str], batch: Batch, now: int
) -> tuple[list[Command], dict[int, Hearing]]:
    """The commands that go among the records, and how the clock stands for each tracker that watches for silence."""
    commands: list[Command] = []
    hearings: dict[int, Hearing] = {}
    if not (trackers[0].held or trackers[0].silence):
        return commands, hearings
    for owner, share in enumerate(shares_of(owners, len(trackers))):
        tracker = trackers[owner]
        if not (names := entities[share]):
            continue
        records = batch.select(share)
        own = tracker.held.take(names, records, now) if tracker.held else []
        if tracker.silence:
            checks, hearings[owner] = tracker.silence.take(names, records)
            own += checks
        commands += [command._replace(before=share.start + command.before) for command in own]
    return commands, hearings


def _date_events(outcome: Outcome, moments: Ints, hearings: dict[int, Hearing]) -> None:
    events = outcome.alert_events
    if len(events):
        for owner, share in enumerate(shares_of(outcome.owners[events["record"]], max(hearings) + 1)):
            if share.start < share.stop:
                date_events(events[share], moments, hearings[owner].watermarks)


def _check_unheard(tracker: Tracker, names: list[str], hearing: Hearing, counts: Counter[str]) -> Iterator[Outcome]:
    """The timer took these entities as heard, but some record of each has been rejected."""
    assert tracker.silence
    tracker.silence.put_back(names, tracker.reader.field(names, "heard"))
    for outcome in tracker.obey(tracker.silence.overdue(), counts):
        after_all = np.full(len(outcome.rows), len(hearing.watermarks))
        date_events(outcome.alert_events, after_all, hearing.watermarks)
        yield outcome
