"""Puts the window logic's events into words."""

import math
from typing import Any, NamedTuple

from streamdbn import limits
from streamdbn.arrays import Floats
from streamdbn.errors import listed
from streamdbn.tape.evidence import Columns
from streamdbn.tape.operations import SOFT
from streamdbn.tracking import state
from streamdbn.tracking.timing import Timing, describe_slice, describe_time
from streamdbn.tracking.window.drafts import PASSED_LIMIT


class Withdrawal(NamedTuple):
    """A slice that was accepted and has been taken out again."""

    source: int  # of the record that opened it
    fields: dict[str, Any]  # a record with its readings


class Refusal(NamedTuple):
    record: int  # the one refused, or the one that led to the withdrawal
    reason: str
    message: str
    withdrawal: Withdrawal | None = None


def explain(
    timing: Timing, columns: Columns, entity: str, event: tuple[int, ...], notes: Floats, each: bool
) -> Refusal:
    """`each` says whether a slice can hold several readings of one variable as evidence."""
    record, kind, number, other, detail, source = event
    where = describe_slice(timing, number)
    if kind == state.LATE:
        remedy = f"`time.reorder: {detail}` would have been enough"
        if detail > limits.REORDER:
            remedy = (
                f"It is up to {detail:,} slices behind, more than `time.reorder` can cover, so check the device's clock"
            )
        return Refusal(
            record,
            "late",
            f"The record is for {where}, and this entity has retired its slices up to "
            f"{describe_slice(timing, other)}. {remedy}.",
        )
    if kind == state.BEFORE_RESET:
        return Refusal(
            record,
            "late",
            f"The record is for {where}, before this entity's reset at {describe_time(timing, other)}, so it "
            "belongs to a history that has ended. If the reset's time was wrong, send another reset.",
        )
    if kind == state.CROWDED:
        return Refusal(
            record,
            "too_large",
            f"The record would take this entity's {where} past the limit of {detail:,} readings. Use a shorter "
            "`time.slice`, send fewer readings, or use `time.repeats: last`.",
        )
    if kind == state.IMPOSSIBLE:
        own, rival = (_discrete_findings(columns, evidence) for evidence in notes)
        beside = f"{rival} in {describe_slice(timing, other)} and " if rival else ""
        beside += "that slice's other readings and " if each else ""
        return Refusal(
            record,
            "impossible",
            f"The model gives probability zero to {own or 'evidence'} in {where}, together with {beside}this entity's "
            'history. If the machine was repaired or replaced, send a record with "reset": true; otherwise use a model '
            "that allows the change.",
        )
    time = describe_time(timing, number * timing.slice + timing.offset) if timing.clock else number
    withdrawal = Withdrawal(source, {"entity": entity, "time": time, **readings_in(columns, notes[0])})
    if kind == state.FAR_FUTURE:
        cause = (
            f"{PASSED_LIMIT} earlier slices have opened since it did, so its time looks wrong. Check the device's clock"
        )
        return Refusal(record, "bad_time", f"This entity's {where} is withdrawn: {cause}.", withdrawal)
    cause = "the model has changed, and now gives it probability zero. If it is right, use a model that allows it"
    return Refusal(record, "impossible", f"This entity's {where} is withdrawn: {cause}.", withdrawal)


def readings_in(columns: Columns, evidence: Floats) -> dict[str, Any]:
    """An evidence row as the fields of a record."""
    fields: dict[str, Any] = {}
    for variable, value, at in zip(columns.variables, evidence.tolist(), columns.soft_at.tolist(), strict=False):
        if variable.discrete and value == SOFT:
            fields[variable.name] = {"likelihood": dict(zip(variable.states, evidence[at:].tolist(), strict=False))}
        elif not math.isnan(value):
            fields[variable.name] = variable.states[int(value)] if variable.discrete else value
    return fields


def _discrete_findings(columns: Columns, evidence: Floats) -> str:
    found = readings_in(columns, evidence).items()
    return listed(
        f"{name}={v}" if isinstance(v, str) else f"a likelihood on {name}"
        for name, v in found
        if not isinstance(v, float)
    )
