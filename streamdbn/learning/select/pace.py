"""Finds how often machines report, and from that the length of a slice and of a silence."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamdbn.arrays import Ints
from streamdbn.config import Config
from streamdbn.durations import DAY, SECOND, format_duration
from streamdbn.errors import EvidenceError
from streamdbn.files.cells import Cells
from streamdbn.files.parts import History
from streamdbn.files.reading import Reader
from streamdbn.ingest.times import UNREADABLE

_MINUTE = 60 * SECOND
_HOUR = 60 * _MINUTE
_ROUND_LENGTHS = np.array(
    [each * 10**power for power in range(6) for each in (1, 2, 5)]
    + [each * unit for unit in (SECOND, _MINUTE) for each in (1, 2, 3, 5, 10, 15, 20, 30)]
    + [each * _HOUR for each in (1, 2, 3, 4, 6, 8, 12)]
    + [each * DAY for each in (1, 2, 3, 7, 14, 30, 90, 365)]
)
_CLOSE = 0.03  # an interval this near a round length is that length
_REGULAR = 0.6  # the share of intervals that are close to the usual one, where a machine keeps a beat
_ENOUGH_ROWS = 2_000_000
_FEWEST_SILENT_SLICES = 5


@dataclass(frozen=True)
class Pace:
    time: dict[str, Any]  # the config's section
    silence: str | None  # after which a machine is silent
    decisions: list[str]


def find_pace(history: History, config: Config, slice_is_given: bool) -> Pace:
    """`config` reads the entities and times. Unless it was given, its slice says only whether they count steps."""
    entities, times = _reports(history, config)
    steps = np.diff(times)[(np.diff(entities) == 0) & (np.diff(times) > 0)]
    if not len(steps):
        raise EvidenceError(
            f"No machine in {history.name} has rows at two different times. Check the columns of the time and the "
            "machine (--time, --entity), or give a longer history."
        )
    if config.time.slice is None:
        return _pace_of_steps(steps)
    length = config.time.slice if slice_is_given else _usual_length(steps)
    time = {"slice": format_duration(length)}
    if offset := _best_offset(entities, times, length):
        time["offset"] = format_duration(offset)
    longest_usual = np.quantile(steps, 0.999)
    silence = format_duration(_round_up(max(_FEWEST_SILENT_SLICES * length, 2 * longest_usual)))
    why = "" if slice_is_given else ", which is how often a machine reports"
    decisions = [
        f"A slice lasts {time['slice']}{why} (--slice).",
        f"A machine is silent after {silence} with no record (--set alerts.silent.after).",
    ]
    return Pace(time, silence, decisions)


def _reports(history: History, config: Config) -> tuple[Ints, Ints]:
    """Each row's entity and time, in order of both."""
    numbers: dict[object, int] = {}
    entities = [np.zeros(0, np.int64)]
    times = [np.zeros(0, np.int64)]
    reader = Reader(history, config, Counter(), surveying=True)
    why_unreadable = ""
    for records, _ in reader.batches():
        assert records.fields
        names = Cells.of(records.fields.entities)
        own_times = np.asarray(records.fields.times)
        readable = own_times != UNREADABLE
        codes = np.array([numbers.setdefault(name, len(numbers)) for name in names.values])[names.codes]
        entities.append(codes[readable])
        times.append(own_times[readable])
        why_unreadable = why_unreadable or next((message for _, message in records.rejections.values()), "")
        if sum(map(len, times)) > _ENOUGH_ROWS:
            break
    if reader.dates.guessed and reader.dates.order:
        file = config.file.model_copy(update={"dates": reader.dates.order})
        return _reports(history, replace(config, file=file))
    if not sum(map(len, times)):
        raise EvidenceError(f"No row of {history.name} has a time that can be used. {why_unreadable}")
    order = np.lexsort((np.concatenate(times), np.concatenate(entities)))
    return np.concatenate(entities)[order], np.concatenate(times)[order]


def _pace_of_steps(steps: Ints) -> Pace:
    if np.median(steps) <= 1:
        return Pace({"slice": "step"}, None, ["The time counts steps, and each is a slice (--slice)."])
    decision = "The time counts steps, several at once, so each row is the next slice (--set time.gaps)."
    return Pace({"slice": "step", "gaps": "pause"}, None, [decision])


def _usual_length(steps: Ints) -> int:
    usual = float(np.median(steps))
    nearest = int(_ROUND_LENGTHS[np.abs(np.log(_ROUND_LENGTHS / usual)).argmin()])
    if abs(nearest - usual) <= _CLOSE * usual:
        return nearest
    if np.mean(np.abs(steps - usual) <= _CLOSE * usual) >= _REGULAR:
        return int(usual)
    # Readings at no fixed beat: most slices of this length have one.
    return _round_up(np.quantile(steps, 0.6) * (1 - _CLOSE))


def _round_up(length: float) -> int:
    return int(_ROUND_LENGTHS[min(int(np.searchsorted(_ROUND_LENGTHS, length)), len(_ROUND_LENGTHS) - 1)])


def _best_offset(entities: Ints, times: Ints, length: int) -> int:
    """Readings that waver about a boundary would fill one slice twice and leave the next empty."""

    def filled(offset: int) -> int:
        return int(np.count_nonzero(np.diff((times - offset) // length) | np.diff(entities)))

    best = max((length * quarter // 4 for quarter in (2, 1, 3)), key=filled)
    return best if filled(best) > 1.01 * filled(0) else 0
