"""The rules of time from docs/time.md, written plainly, with every posterior from the unrolled network."""

import copy
import math
import sys
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from tests.support import unrolled


def feature_values(feature, readings):
    """Of one history. NaN is missing."""
    readings = np.array(readings, float)
    at = np.flatnonzero(~np.isnan(readings))
    values = readings[at]
    if feature.get("baseline"):
        values = values - [values[: min(k + 1, feature["baseline"])].mean() for k in range(len(values))]
    if feature.get("change"):
        at, values = at[1:], np.diff(values)
    found = np.full(len(readings), np.nan)
    found[at] = [values[: k + 1][-feature.get("average", 1) :].mean() for k in range(len(values))]
    return found


def with_features(spec, evidence):
    """The evidence of one history, with each feature in place of its reading."""
    changed = [dict(found) for found in evidence]
    for name, entry in spec["variables"].items():
        if feature := entry.get("feature"):
            readings = [found.get(feature.get("of", name)) for found in evidence]
            for found, value in zip(changed, feature_values(feature, readings), strict=True):
                found[name] = None if np.isnan(value) else value
    return changed


def _later(readings, time):
    kept = {name: [pair for pair in own if pair[0] > time] for name, own in readings.items()}
    return {name: own for name, own in kept.items() if own}


@dataclass
class History:
    slices: dict = field(default_factory=dict)  # number -> {variable: [(time, value)]}, retired ones included
    retired: float = -math.inf
    reset: float = -math.inf

    def open(self):
        return sorted(number for number in self.slices if number > self.retired)


@dataclass
class Reference:
    spec: dict
    published: list
    reorder: int = 4
    max_gap: float = math.inf
    pause: bool = False
    smooth: int = 0
    seconds: int = 60
    entities: dict = field(default_factory=dict)
    repeats: str = "mean_by_time"

    def apply(self, record):
        """A reason for rejection, or the records published."""
        revised = self.take(record)
        if isinstance(revised, str):
            return revised
        return [self.posterior(record["entity"], number) for number in revised]

    def posterior(self, entity, number):
        return {"entity": entity, **self._posterior(self.entities[entity], number)}

    def take(self, record):
        """A reason for rejection, or the slices revised."""
        time, reset = record["time"], record.get("reset")
        readings = {name: value for name, value in record.items() if name in self.spec["variables"]}
        history, number = copy.deepcopy(self.entities.get(record["entity"], History())), time // self.seconds
        late = number <= history.retired or time < history.reset
        if reset and time <= history.reset:
            return []
        if not reset and (not readings or late):
            return "late" if readings else "no_evidence"
        if reset:
            kept = {} if late else {n: _later(history.slices[n], time) for n in history.open()}
            history = History({n: found for n, found in kept.items() if found}, reset=time)
        changed = reset
        for name, value in readings.items():
            before = history.slices.setdefault(number, {}).setdefault(name, [])
            if self._rule(name) == "mean_by_time":
                if (time, value) not in before:
                    changed, before[:] = True, sorted((dict(before) | {time: value}).items())
            elif self._rule(name) != "last":
                if (time, value) not in before:
                    changed, before[:] = True, sorted([*before, (time, value)], key=lambda pair: pair[0])
            elif not before or time >= before[0][0]:
                changed, before[:] = changed or not before or before[0][1] != value, [(time, value)]
        revised = [n for n in history.open() if n >= number and changed]
        ends = [n for n, after in pairwise([*revised, math.inf]) if after - n > min(self.max_gap, sys.maxsize)]
        if any(unrolled.log_evidence(self.spec, self.unroll(history, n)[0]) == -math.inf for n in ends):
            return "impossible"
        if len(history.open()) > self.reorder:
            history.retired = history.open()[0]
        self.entities[record["entity"]] = history
        return revised

    def _rule(self, name):
        variables = self.spec["variables"]
        sources = {entry["feature"].get("of", own) for own, entry in variables.items() if "feature" in entry}
        if self.repeats == "last" or "regime" in variables[name]:
            return "last"
        if self.repeats != "each":
            return "last" if "states" in variables[name] else self.repeats
        return "mean" if name in sources else self.repeats

    def _merged(self, name, readings):
        values = [value for _, value in readings]
        return {"last": lambda values: values[-1], "each": list}.get(self._rule(name), np.mean)(values)

    def unroll(self, history, last):
        numbers = [n for n in sorted(history.slices) if n <= last]
        starts = [k for k in range(1, len(numbers)) if numbers[k] - numbers[k - 1] > self.max_gap]
        restarted, numbers = len(numbers) - 1 in starts, numbers[max(starts, default=0) :]
        numbers = numbers if self.pause else list(range(numbers[0], last + 1))
        held = {name: entry["regime"]["default"] for name, entry in self.spec["variables"].items() if "regime" in entry}
        evidence = []
        for n in numbers:
            evidence.append(held | {name: self._merged(name, own) for name, own in history.slices.get(n, {}).items()})
            held = {name: evidence[-1][name] for name in held}
        return with_features(self.spec, evidence), numbers, restarted

    def _posterior(self, history, number):
        evidence, numbers, restarted = self.unroll(history, number)
        record = {
            "slice": number,
            "posterior": unrolled.posterior(self.spec, evidence, self.published),
            "log_likelihood": unrolled.slice_log_likelihood(self.spec, evidence),
        }
        if self.smooth and (t := len(evidence) - 1 - self.smooth) >= 0:
            record["smoothed"] = {
                "slice": numbers[t],
                "posterior": unrolled.posterior(self.spec, evidence, self.published, t),
            }
        return record | ({"restarted": True} if restarted else {})
