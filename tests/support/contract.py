"""The rules of time from docs/time.md, written plainly, with every posterior from the unrolled network."""

import copy
import math
from dataclasses import dataclass, field

from tests.support import unrolled


@dataclass
class History:
    slices: dict = field(default_factory=dict)  # number -> {variable: (time, value)}, retired ones included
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

    def apply(self, record):
        """A reason for rejection, or the records published."""
        time, reset = record["time"], record.get("reset")
        readings = {name: value for name, value in record.items() if name in self.spec["variables"]}
        history, number = copy.deepcopy(self.entities.get(record["entity"], History())), time // self.seconds
        late = number <= history.retired or time < history.reset
        if reset and time <= history.reset:
            return []
        if not reset and (not readings or late):
            return "late" if readings else "no_evidence"
        if reset:
            kept = (
                {} if late else {n: {k: v for k, v in history.slices[n].items() if v[0] > time} for n in history.open()}
            )
            history = History({n: found for n, found in kept.items() if found}, reset=time)
        changed = reset
        for name, value in readings.items():
            before = history.slices.setdefault(number, {}).get(name)
            if before is None or time >= before[0]:
                changed = changed or before is None or before[1] != value
                history.slices[number][name] = (time, value)
        revised = [n for n in history.open() if n >= number and changed]
        if any(unrolled.log_evidence(self.spec, self._unroll(history, n)[0]) == -math.inf for n in revised):
            return "impossible"
        if len(history.open()) > self.reorder:
            history.retired = history.open()[0]
        self.entities[record["entity"]] = history
        return [{"entity": record["entity"], **self._posterior(history, n)} for n in revised]

    def _unroll(self, history, last):
        numbers = [n for n in sorted(history.slices) if n <= last]
        starts = [k for k in range(1, len(numbers)) if numbers[k] - numbers[k - 1] > self.max_gap]
        restarted, numbers = len(numbers) - 1 in starts, numbers[max(starts, default=0) :]
        numbers = numbers if self.pause else list(range(numbers[0], last + 1))
        held = {name: entry["regime"]["default"] for name, entry in self.spec["variables"].items() if "regime" in entry}
        evidence = []
        for n in numbers:
            evidence.append(held | {name: value for name, (_, value) in history.slices.get(n, {}).items()})
            held = {name: evidence[-1][name] for name in held}
        return evidence, numbers, restarted

    def _posterior(self, history, number):
        evidence, numbers, restarted = self._unroll(history, number)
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
