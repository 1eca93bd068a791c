"""Puts into words why the window logic has rejected a record, or withdrawn evidence."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from streamdbn import limits
from streamdbn.arrays import Floats
from streamdbn.errors import counted, listed
from streamdbn.tape.evidence import Columns
from streamdbn.tape.operations import SOFT
from streamdbn.tracking.timing import Timing, describe_slice, describe_time
from streamdbn.tracking.window.drafts import PASSED_LIMIT
from streamdbn.tracking.window.slicing import Slicing
from streamdbn.tracking.work import Reason

_CLOCK_PUT_BACK = "a run of later records has earlier times, so its clock was ahead. Check the device's clock"


class Withdrawal(NamedTuple):
    """Evidence that was accepted and has been taken out again."""

    source: int  # of the record that opened its slice
    fields: dict[str, Any]  # a record with its readings


class Rejected(NamedTuple):
    record: int  # the one rejected, or the one that led to the withdrawal
    reason: str
    message: str
    withdrawal: Withdrawal | None = None


class _Facts(NamedTuple):
    """A REJECTION record."""

    record: int
    reason: int
    number: int
    other_number: int
    reset_at: int
    amount: int
    source: int


def explain(
    slicing: Slicing, columns: Columns, entities: Sequence[str], fields: tuple[int, ...], findings: Floats
) -> Rejected:
    facts = _Facts(*fields)
    timing = slicing.timing
    where = describe_slice(timing, facts.number)
    match facts.reason:
        case Reason.LATE:
            return Rejected(facts.record, "late", _too_late(timing, facts))
        case Reason.BEFORE_RESET:
            message = (
                f"The record is for {where}, before this entity's reset at {describe_time(timing, facts.reset_at)}, so "
                "it belongs to a history that has ended. If the reset's time was wrong, delete the entity."
            )
            return Rejected(facts.record, "late", message)
        case Reason.AVERAGED:
            message = (
                f"The record is for {where}, which has had over {slicing.most_spans:,} readings, and those around its "
                "time are now kept only as their mean. If it was not sent before, use a shorter `time.slice`."
            )
            return Rejected(facts.record, "late", message)
        case Reason.CROWDED:
            message = (
                f"The record would take this entity's {where} past the limit of {facts.amount:,} readings. Use a "
                "shorter `time.slice`, send fewer readings, or leave out `time.repeats: each`."
            )
            return Rejected(facts.record, "too_large", message)
        case Reason.IMPOSSIBLE:
            return Rejected(facts.record, "impossible", _impossible(slicing, columns, facts, findings))
    return _withdrawn(timing, columns, entities[facts.record], facts, findings[0])


def _too_late(timing: Timing, facts: _Facts) -> str:
    remedy = f"`time.reorder: {facts.amount}` would have been enough"
    if facts.amount <= timing.reorder:
        remedy = "They were retired under a smaller `time.reorder`, before a change of config or release"
    elif facts.amount > limits.REORDER:
        remedy = (
            f"It is up to {facts.amount:,} slices behind, more than `time.reorder` can cover, so check the "
            "device's clock"
        )
    return (
        f"The record is for {describe_slice(timing, facts.number)}, and this entity has retired its slices up to "
        f"{describe_slice(timing, facts.other_number)}. {remedy}."
    )


def _impossible(slicing: Slicing, columns: Columns, facts: _Facts, findings: Floats) -> str:
    own, other = (_discrete_findings(columns, evidence) for evidence in findings)
    beside = f"{other} in {describe_slice(slicing.timing, facts.other_number)} and " if other else ""
    if slicing.most_logged:
        beside += "that slice's other readings and "
    return (
        f"The model gives probability zero to {own or 'evidence'} in {describe_slice(slicing.timing, facts.number)}, "
        f"together with {beside}this entity's history. If the machine was repaired or replaced, send a record with "
        '"reset": true; otherwise use a model that allows the change.'
    )


def conflict_message(timing: Timing, number: int, later: Withdrawal) -> str:
    """For a late record that would leave a later slice no probability."""
    found = {name: value for name, value in later.fields.items() if name not in ("entity", "time")}
    return (
        f"The model gives probability zero to this evidence in {describe_slice(timing, number)}, together with "
        f"{_listed_findings(found) or 'the evidence'} at {later.fields['time']} and this entity's history. If the "
        'machine was repaired or replaced, send a record with "reset": true; otherwise use a model that allows the '
        "change."
    )


def _withdrawn(timing: Timing, columns: Columns, entity: str, facts: _Facts, evidence: Floats) -> Rejected:
    where = describe_slice(timing, facts.number)
    time = describe_time(timing, facts.number * timing.slice + timing.offset) if timing.clock else facts.number
    fields = {"entity": entity, "time": time}
    retired = counted(facts.amount, "retired slice")
    reason = "bad_time"
    match facts.reason:
        case Reason.REWOUND_RETIRED:
            message = f"This entity goes back to before {where}, without {retired}: {_CLOCK_PUT_BACK}."
        case Reason.REWOUND_ALL:
            message = f"This entity's history begins again at {where}, without {retired}: {_CLOCK_PUT_BACK}."
        case Reason.REWOUND_OPEN:
            message = f"This entity's {where} is withdrawn: {_CLOCK_PUT_BACK}."
            fields |= readings_in(columns, evidence)
        case Reason.FAR_FUTURE:
            message = (
                f"This entity's {where} is withdrawn: {PASSED_LIMIT} earlier slices have opened since it did, so its "
                "time looks wrong. Check the device's clock."
            )
            fields |= readings_in(columns, evidence)
        case _:
            reason = "impossible"
            message = (
                f"This entity's {where} is withdrawn: the model has changed, and now gives it probability zero. If it "
                "is right, use a model that allows it."
            )
            fields |= readings_in(columns, evidence)
    return Rejected(facts.record, reason, message, Withdrawal(facts.source, fields))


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
    return _listed_findings(readings_in(columns, evidence))


def _listed_findings(fields: dict[str, Any]) -> str:
    return listed(
        f"{name}={value}" if isinstance(value, str) else f"a likelihood on {name}"
        for name, value in fields.items()
        if not isinstance(value, float)
    )
