"""Reads a regime's schedule into periods of the week."""

import re
from typing import get_args

from streamdbn.errors import ModelError, shown, suggest
from streamdbn.model.network import Period, Regime
from streamdbn.model.schema import Day, RegimeEntry

DAY_SECONDS = 86_400
WEEK_SECONDS = 7 * DAY_SECONDS


def _state_index(state: str, states: tuple[str, ...], place: str) -> int:
    if state not in states:
        raise ModelError(f"{place}: {shown(state)} is not one of this variable's states. {suggest(state, states)}")
    return states.index(state)


def _seconds(text: str, place: str) -> int:
    if match := re.fullmatch(r"(\d\d?):([0-5]\d)", text):
        seconds = int(match[1]) * 3600 + int(match[2]) * 60
        if seconds <= DAY_SECONDS:
            return seconds
    raise ModelError(f"{place}: {shown(text)} is not a time of day. Write it as HH:MM, from 00:00 to 24:00.")


def read_regime(entry: RegimeEntry, states: tuple[str, ...], place: str) -> Regime:
    periods = []
    for position, period in enumerate(entry.schedule):
        here = f"{place}.schedule.{position}"
        state = _state_index(period.state, states, f"{here}.state")
        start = _seconds(period.start, f"{here}.from")
        end = _seconds(period.end, f"{here}.to")
        # A period that ends no later than it starts runs on into the next day.
        end += DAY_SECONDS if end <= start else 0
        for day in period.days:
            midnight = get_args(Day).index(day) * DAY_SECONDS
            periods.append(Period(midnight + start, midnight + end, state))
    return Regime(_state_index(entry.default, states, f"{place}.default"), tuple(periods))


def state_at(regime: Regime, second_of_week: int) -> int:
    """The state of the first period that covers this moment, or else the default."""
    for start, end, state in regime.schedule:
        if (second_of_week - start) % WEEK_SECONDS < end - start:
            return state
    return regime.default
