"""Finds the columns that frame a table's readings: the time, the machine, and in narrow rows the sensor."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamdbn.arrays import Ints
from streamdbn.config import Time
from streamdbn.durations import SECOND
from streamdbn.errors import EvidenceError, listed, shown, suggest
from streamdbn.files.headers import Names, loosely
from streamdbn.ingest.spelled_times import standard_time
from streamdbn.ingest.times import FIRST_AS_NUMBER, UNREADABLE, TimeReader
from streamdbn.learning.select.choices import Choices
from streamdbn.learning.select.sample import Sample

_TIME = re.compile(r"time(stamp)?(utc|ms|s)?|datetime|date|ts|t|epoch|unix(time)?|cycles?|step|sample|tick")
_MACHINE = "entity|machine|asset|unit|device|host|server|node|instance|equipment|engine|pump|turbine|vehicle|serial"
_ENTITY = re.compile(rf"({_MACHINE})[-.]?(id|name|no|nr|number)?|id")
_SENSOR = re.compile(r"(sensor|tag|metric|variable|var|signal|channel|field|parameter)(id|name)?|name|measurement")
_VALUE = re.compile(r"(sensor|tag|var)?val(ue)?|reading")
_CLOCK_ALONE = re.compile(r"\d\d?:\d\d(:\d\d([.,]\d+)?)?( ?[AaPp][Mm])?")
_NEARLY_ALL = 0.9
_TRIED_CELLS = 200


@dataclass(frozen=True)
class Frame:
    input: dict[str, Any]  # the config's section, with only what is not its default
    counts_steps: bool
    taken: set[str]  # these columns hold no readings
    narrow: tuple[str, str] | None  # the columns of a row's sensor and of its reading
    decisions: list[str]


def column_named(name: str, names: Collection[str], option: str) -> str:
    """However it is capitalised and spaced."""
    known = list(names)
    if not (places := Names(known).places(name)):
        raise EvidenceError(f"{option}: the history has no column {shown(name)}. {suggest(name, known)}")
    return known[places[0]]


def find_frame(sample: Sample, choices: Choices, left_out: set[str], files: int) -> Frame:
    given = choices.settings.get("input", {})
    free = [name for name in sample.columns if name not in left_out]
    mapped_time = "time" in given
    times = _fields_in(given["time"], sample) if mapped_time else _find_time(sample, choices, free)
    free = [name for name in free if name not in times]
    narrow = _find_narrow(sample, free, given.get("narrow"))
    free = [name for name in free if name not in (narrow or ())]
    entity = given.get("entity") or _find_entity(sample, choices, free, [*times, *(narrow or ())[:1]], files)

    section: dict[str, Any] = {}
    if entity and entity != "entity":
        section["entity"] = entity
    if times != ["time"] and not mapped_time:
        section["time"] = times if len(times) > 1 else times[0]
    decisions = [f"The time is in {listed(map(shown, times))} (--time).", _entity_decision(entity)]
    if narrow:
        section["narrow"] = {"name": narrow[0], "value": narrow[1]}
        decisions.append(
            f"Each row is one reading: {shown(narrow[0])} names the sensor, and {shown(narrow[1])} has its value "
            "(--set input.narrow)."
        )
    counts_steps = not mapped_time and len(times) == 1 and _counts_steps(sample, times[0])
    return Frame(section, counts_steps, {*times, *_fields_in(entity, sample), *(narrow or ())}, narrow, decisions)


def _fields_in(source: object, sample: Sample) -> list[str]:
    """The columns that a part of the config's `input` mentions."""
    if isinstance(source, dict | list):
        parts = source.values() if isinstance(source, dict) else source
        return [name for part in parts for name in _fields_in(part, sample)]
    return [source] if isinstance(source, str) and source in sample.columns else []


def _entity_decision(entity: object) -> str:
    if entity == "$file":
        return "Each file is one machine (--entity)."
    if isinstance(entity, str):
        return f"The machine's name is in {shown(entity)} (--entity)."
    return "All rows are of one machine (--entity)."


def _named(names: Iterable[str], pattern: re.Pattern[str]) -> list[str]:
    return [name for name in names if pattern.fullmatch(loosely(name))]


def _the_one(names: list[str], what: str, option: str) -> str:
    if len(names) > 1:
        raise EvidenceError(f"{what} could be in any of {listed(map(shown, names))}. Name its column with {option}.")
    return names[0]


def _find_time(sample: Sample, choices: Choices, free: list[str]) -> list[str]:
    if choices.time:
        return [column_named(name, sample.columns, "--time") for name in choices.time]
    worded = [name for name in free if sample.words(name) and not sample.is_numeric(name)]
    dated = [name for name in worded if _holds_dates(sample.words(name))]
    clocks = [name for name in worded if all(map(_CLOCK_ALONE.fullmatch, sample.words(name)[:_TRIED_CELLS]))]
    if len(dated) == 1 and len(clocks) == 1 and ":" not in sample.words(dated[0])[0]:
        return dated + clocks
    if plain := [name for name in free if loosely(name) == "time" and name not in clocks]:
        return plain[:1]
    numeric = [name for name in free if sample.is_numeric(name)]
    for found in (_named(dated, _TIME), dated, _named(numeric, _TIME), _step_counters(sample, numeric)):
        if found:
            return [_the_one(found, "The time", "--time")]
    raise EvidenceError(
        f"None of the columns {listed(map(shown, sample.columns), 12)} holds a time that can be read. Add one with "
        "times such as 2026-01-01T10:00:00Z, or with a count of rows, or name it with --time. For another spelling, "
        "give its format: --set 'input.time={field: Date, format: \"%d.%m.%y %H:%M\"}'."
    )


def _holds_dates(words: list[str]) -> bool:
    tried = [
        standard_time(word, "day_first") or standard_time(word, "month_first") or word for word in words[:_TRIED_CELLS]
    ]
    times = np.array(TimeReader(Time.model_validate({"slice": "1s"})).read_all(tried))
    return bool(np.mean(times != UNREADABLE) >= _NEARLY_ALL)


def _step_counters(sample: Sample, names: list[str]) -> list[str]:
    """Columns that go up by 1 from row to row. One that starts again beats a mere number of the row."""
    steps = {name: np.diff(sample.numbers(name)) for name in names}
    counters = [name for name in names if len(steps[name]) and np.mean(steps[name] == 1) >= _NEARLY_ALL]
    return [name for name in counters if (steps[name] < 0).any()] or counters


def _counts_steps(sample: Sample, name: str) -> bool:
    numbers = sample.numbers(name)[np.isfinite(sample.numbers(name))]
    if not sample.is_numeric(name) or np.median(numbers) >= FIRST_AS_NUMBER / SECOND:
        return False
    if np.mean(numbers % 1 == 0) < _NEARLY_ALL:
        raise EvidenceError(
            f"The times in {shown(name)}, such as {numbers[numbers % 1 != 0][0]:g}, are neither dates nor whole steps. "
            "If they count from a start, give that and their unit: "
            f"--set 'input.time={{constant: 2026-01-01T00:00Z, plus: {{field: {name}, unit: s}}}}'. A spreadsheet's "
            "serial dates count from 1899-12-30, with the unit d."
        )
    return True


def _find_narrow(sample: Sample, free: list[str], given: object) -> tuple[str, str] | None:
    if isinstance(given, dict):
        name, value = (column_named(str(given.get(key)), free, f"input.narrow.{key}") for key in ("name", "value"))
        return name, value
    values = _named(free, _VALUE)
    sensors = [name for name in _named(free, _SENSOR) if not sample.is_numeric(name)]
    return (sensors[0], values[0]) if len(values) == 1 and len(sensors) == 1 else None


def _find_entity(sample: Sample, choices: Choices, free: list[str], keys: list[str], files: int) -> object:
    """`keys` are the columns that would tell one machine's rows apart."""
    if choices.machine:
        return {"constant": choices.machine}
    if choices.entity:
        return choices.entity if choices.entity == "$file" else column_named(choices.entity, sample.columns, "--entity")
    if plain := [name for name in free if loosely(name) == "entity"]:
        return plain[0]
    able = [name for name in free if _could_name_machines(sample, name)]
    codes = [sample.columns[name].codes for name in keys]
    times_repeat = _share_unique(codes) < _NEARLY_ALL
    separating = [name for name in able if _share_unique([*codes, sample.columns[name].codes]) >= _NEARLY_ALL]
    named = _named(separating, _ENTITY) or _named(able, _ENTITY)
    if named:
        return _the_one(named, "The machine's name", "--entity")
    if times_repeat and (steady := _steadiest(sample, separating)):
        return _the_one(steady, "The machine's name", "--entity")
    if files > 1:
        raise EvidenceError(
            "The files have no column that names a machine, so it is not clear whether they are of one or of several. "
            "Use --entity '$file' for one in each file, or --machine NAME for one in all."
        )
    return None


def _could_name_machines(sample: Sample, name: str) -> bool:
    whole = not sample.is_numeric(name) or bool(np.all(sample.numbers(name) % 1 == 0))
    return whole and sample.has_rows_for_each(name)


def _share_unique(codes: list[Ints]) -> float:
    if not codes:
        return 1.0
    combinations = np.zeros(len(codes[0]), np.int64)
    for column in codes:
        combinations = np.unique(combinations * len(column) + column, return_inverse=True)[1]
    return float(combinations.max() + 1) / len(combinations)


def _steadiest(sample: Sample, names: list[str]) -> list[str]:
    """Names come before numbers. A reading may happen to tell rows apart too, but it takes more values to do so."""
    names = [name for name in names if not sample.is_numeric(name)] or names
    fewest = min((len(sample.words(name)) for name in names), default=0)
    return [name for name in names if len(sample.words(name)) == fewest]
