"""The options of `evaluate`, as they are given and once they are checked."""

import contextlib
import re
from dataclasses import dataclass
from datetime import date
from os import PathLike
from typing import NamedTuple

from streamdbn import limits
from streamdbn.config import Time
from streamdbn.durations import parse_duration
from streamdbn.errors import ConfigError, shown
from streamdbn.ingest.times import TimeReader
from streamdbn.learning.evaluate.labels import LabelColumn
from streamdbn.learning.evaluate.remaining import Remaining
from streamdbn.model import Model

MOST_FOLDS = 100

ModelSource = Model | str | PathLike[str]


@dataclass(frozen=True, kw_only=True)
class Options:
    model: ModelSource | None = None
    remaining: Remaining | None = None
    false_alarms: str | None = None
    early: int | str | None = None
    folds: int | None = None
    labels: str | None = None
    since: date | str | int | None = None
    against: ModelSource | None = None
    lead: int | str | None = None


class Since(NamedTuple):
    """Where scoring starts."""

    slices: int  # the number of the first slice; or, if `from_end`, how many slices are scored
    from_end: bool = False


class Terms(NamedTuple):
    """What the options ask of the scoring, in slices."""

    budget: float | None  # false alarms for each slice of one entity
    early: int | None
    lead: int | None
    since: Since | None
    labels: LabelColumn | None


def check_folds(options: Options) -> None:
    if options.folds is None:
        return
    if not 2 <= options.folds <= MOST_FOLDS:
        raise ConfigError(f"`folds` is {options.folds}. Choose from 2 to {MOST_FOLDS}.")
    if options.model is not None:
        raise ConfigError("`folds` fits its own models, so `model` would not be used. Leave out one of them.")


def read_terms(options: Options, time: Time) -> Terms:
    return Terms(
        budget=None if options.false_alarms is None else read_budget(str(options.false_alarms), time),
        early=_read_slices("early", options.early, time),
        lead=_read_slices("lead", options.lead, time),
        since=None if options.since is None else _read_since(str(options.since).strip(), time),
        labels=None if options.labels is None else LabelColumn.parse(options.labels),
    )


def read_budget(text: str, time: Time) -> float:
    """`1/1000` or `1/30d`, as false alarms for each slice of one entity."""
    count, _, period = text.partition("/")
    try:
        rate = float(count) / time.count_slices("period", period.strip(), round_up=True)
    except (ValueError, ZeroDivisionError):
        rate = -1
    if not 0 <= rate <= 1:
        example = "1/30d for one in 30 days, or 1/1000" if time.slice else "1/1000"
        raise ConfigError(f"{shown(text)} is not a budget of false alarms. Write {example} for one in 1,000 slices.")
    return rate


def _read_slices(key: str, given: int | str | None, time: Time) -> int | None:
    if given is None:
        return None
    try:
        slices = time.count_slices(key, str(given).strip(), round_up=True)
    except ValueError as error:
        raise ConfigError(str(error)) from None
    if not 0 <= slices <= limits.HORIZON:
        raise ConfigError(f"`{key}` is {given}. Give 0 to {limits.HORIZON:,} slices.")
    return slices


def _read_since(text: str, time: Time) -> Since:
    if time.slice is None:
        if not re.fullmatch(r"-?\d{1,18}", text):
            raise ConfigError(f"`since` is {shown(text)}. With `slice: step`, write the first step to score.")
        return Since(int(text))
    with contextlib.suppress(ValueError):
        return Since(-(-abs(parse_duration(text)) // time.slice), from_end=True)
    try:
        moment = TimeReader(time).read(text)
    except ValueError:
        raise ConfigError(
            f"`since` is {shown(text)}. Write a date such as 2026-03-01, a time such as 2026-03-01T06:00Z, or a "
            "duration such as 30d for the end of the history."
        ) from None
    return Since((moment - time.offset) // time.slice)
