"""Tells from its name and its readings what kind of column each is."""

import re

import numpy as np

from streamdbn.arrays import Floats, Ints
from streamdbn.learning.select.choices import Kind

MOST_STATES = 12
_LABEL = re.compile(
    r"(is|has)?(anomaly|anomalous|label|labels|outlier|fault|faulty|failure|failed|attack|changepoint|class|rul)"
    r"(type|code|flag|number|label)?"
)
_CONDITION_WORDS = {
    *("load", "duty", "demand", "throttle", "speed", "rpm", "ambient", "outdoor", "outside", "wind"),
    *("setpoint", "sp", "setting", "target", "command", "cmd"),
}
_STATE_WORDS = {"state", "status", "mode", "running", "on", "off", "gear", "stage", "recipe"}
_MOST_CODES = 8
_MOST_COARSE_VALUES = 20
_SELDOM = 0.1  # the share of slices in which a code or a set point changes
_SHORTEST_STAY = 3  # slices, on average
_OFTEN_REPEATED = 0.3
_FEWEST_COUNTS = 20
_MOST_RESTARTS = 0.02  # for each rise of a counter


def words_in(name: str) -> list[str]:
    """Those of motorLoad2 are motor and load."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def is_label(name: str) -> bool:
    return bool(_LABEL.fullmatch("".join(words_in(name))))


def changes_in(readings: Floats, owners: Ints) -> Floats:
    """From each reading to the next of the same history."""
    read = ~np.isnan(readings)
    return np.diff(readings[read]).compress(np.diff(owners[read]) == 0)


def kind_of(name: str, readings: Floats, owners: Ints) -> Kind:
    """Of a column of numbers."""
    changes = changes_in(readings, owners)
    if not changes.any():
        return Kind.CONSTANT
    rises = np.count_nonzero(changes > 0)
    if rises >= _FEWEST_COUNTS and np.count_nonzero(changes < 0) <= _MOST_RESTARTS * rises:
        # One that always rises alike, such as the number of the row, says nothing.
        return Kind.CONSTANT if np.mean(changes == np.median(changes)) > 1 - _MOST_RESTARTS / 2 else Kind.COUNTER
    values, counts = np.unique(readings[~np.isnan(readings)], return_counts=True)
    words = set(words_in(name))
    changing = np.mean(changes != 0)
    are_codes = len(values) <= _MOST_CODES and not (values % 1).any()
    # A state lasts once it is entered. A count of errors that is nearly always 0 does not.
    lasts = changing <= _SELDOM and counts.sum() - counts.max() >= _SHORTEST_STAY * np.count_nonzero(changes) / 2
    if are_codes and (words & _STATE_WORDS or lasts):
        return Kind.STATE
    if words & _CONDITION_WORDS or (changing <= _SELDOM and _jumps(changes, values)):
        return Kind.CONDITION
    if len(values) <= _MOST_COARSE_VALUES or (changing < 1 - _OFTEN_REPEATED and not _jumps(changes, values)):
        return Kind.COARSE
    return Kind.CONTINUOUS


def _jumps(changes: Floats, values: Floats) -> bool:
    """Whether it moves by more than its last digit, as a set point does and a coarse measurement does not."""
    return bool(np.median(np.abs(changes[changes != 0])) > 2.5 * np.diff(values).min())
