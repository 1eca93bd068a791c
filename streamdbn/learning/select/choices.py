"""What the user has told `init`. Whatever is not given here is decided from the history."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any


class Kind(StrEnum):
    CONTINUOUS = "continuous"
    COARSE = "coarse"  # a measurement with a handful of values, so equal readings in a row are healthy
    CONSTANT = "constant"
    COUNTER = "counter"
    STATE = "state"  # words, or a few codes
    CONDITION = "condition"  # a number that says how the machine is being run


class Whose(StrEnum):
    """Whose normal a machine is judged by."""

    OWN = "own"
    FLEET = "fleet"


NONE = "none"  # in place of a column's name


@dataclass(frozen=True)
class Choices:
    time: Sequence[str] = ()  # several columns are joined
    entity: str | None = None
    machine: str | None = None  # the name of the one machine that all rows are of
    slice: str | None = None
    ignore: Sequence[str] = ()
    labels: Sequence[str] = ()
    kinds: Mapping[str, Kind] = field(default_factory=dict)
    missing: Mapping[str, Sequence[float]] = field(default_factory=dict)  # in place of the sentinels that are found
    lags: int | None = None  # the most
    mode: str | None = None
    normal: Whose | None = None
    drift: Sequence[str] | None = None
    all_healthy: bool = False
    false_alarms: str | None = None
    run_to_failure: bool = False
    horizon: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)  # parts of the config, which win over those decided
