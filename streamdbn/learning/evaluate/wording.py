"""How each score is named and written, in a table and in a sentence."""

from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

from streamdbn.durations import parse_duration
from streamdbn.learning.evaluate.scores import Scores
from streamdbn.learning.evaluate.scoring import Kind, Subject
from streamdbn.learning.reports.units import Unit, Units, figure

_NOUNS = {Kind.VARIABLE: "Posterior", Kind.FORECAST: "Forecast", Kind.ALERT: "Alert"}


class Quantity(Enum):
    PLAIN = auto()
    SLICES = auto()  # it is shown in a unit of time
    RATE = auto()


class Score(NamedTuple):
    label: str
    style: str | None  # of `format`; or None for three significant digits
    quantity: Quantity = Quantity.PLAIN


# By key of the JSON, in the order of a table's rows
SCORES = {
    "accuracy": Score("Accuracy", ".2%"),
    "brier": Score("Brier score", ".4f"),
    "calibration_error": Score("Calibration error", ".4f"),
    "rmse": Score("RMSE", ",.2f", Quantity.SLICES),
    "mae": Score("Mean absolute error", ",.2f", Quantity.SLICES),
    "bias": Score("Mean error", "z,.2f", Quantity.SLICES),
    "coverage": Score("Within p05 to p95", ".1%"),
    "width": Score("p95 less p05", ",.1f", Quantity.SLICES),
    "f1": Score("F1 over slices", ".3f"),
    "detected": Score("Faulty time detected", ".2%"),
    "false_share": Score("Healthy time spent firing", ".2%"),
    "recall": Score("Recall of events", ".1%"),
    "warned": Score("Events warned of", ".1%"),
    "already_on": Score("Caught only by being on already", ","),
    "lead_time": Score("Median lead time", None, Quantity.SLICES),
    "firings": Score("Firings", ","),
    "true_firings": Score("True firings", ","),
    "early_firings": Score("Too early, but stayed on", ","),
    "undecided": Score("Cut short, so not judged", ","),
    "flaps": Score("Flaps", ","),
    "false_alarms": Score("False alarms", ","),
    "false_alarm_rate": Score("False alarms", None, Quantity.RATE),
    "precision": Score("Precision", ".1%"),
    "event_f1": Score("F1 over events", ".3f"),
    "firing_rate": Score("Firings", None, Quantity.RATE),
    "firing_share": Score("Time spent firing", ".2%"),
    "log_likelihood": Score("Log likelihood of a slice", "z,.4f"),
}


def title(subject: Subject) -> str:
    return f"{_NOUNS[subject.kind]} {subject.name}"


def uncapitalised(label: str) -> str:
    return label if label.startswith(("Brier", "F1", "RMSE")) else label[0].lower() + label[1:]


def subjects(scores: Scores) -> Iterator[tuple[Subject, Scores]]:
    for kind in Kind:
        for name, found in scores[kind].items():
            yield Subject(kind, name), found


class Wording:
    """Owns the one unit of time in which all the scores of a subject are shown."""

    def __init__(self, units: Units, found: Scores) -> None:
        self._units = units
        self._found = found
        self.event = "failure" if found.get("of_failures") else "event"
        self.unit: Unit = units.unit(found.get("rmse") or found.get("lead_time") or found.get("window") or 0)

    def label(self, key: str, lead: str | None = None) -> str:
        """`lead` is for `warned`, in place of the chief one."""
        score = SCORES[key]
        if key == "warned":
            lead = lead or self._found["lead"]
            return f"{self.event.capitalize()}s warned of" + (f" {self.lead(lead)} ahead" if lead else "")
        if score.quantity is Quantity.SLICES:
            return f"{score.label}, {self.unit.plural}"
        if score.quantity is Quantity.RATE:
            return f"{score.label} per {self._units.period.name}"
        return score.label

    def number(self, key: str, value: float | None) -> str:
        score = SCORES[key]
        if value is None:
            return "-"
        if score.quantity is Quantity.SLICES:
            value /= self.unit.slices
        return figure(value) if score.style is None else format(value, score.style)

    def lead(self, name: str) -> str:
        """A key of `warned`, in words."""
        length = self._units.slice
        return self._units.duration(parse_duration(name) / length if length else int(name))

    def interval(self, comparison: Scores) -> str:
        return " to ".join(self.number(comparison["measure"], end) for end in comparison["interval"] or [None])

    def versus(self, comparison: Scores) -> str:
        """Such as `RMSE 3.10 against 5.20 days`."""
        key = comparison["measure"]
        score = SCORES[key]
        numbers = f"{self.number(key, comparison['value'])} against {self.number(key, comparison['other'])}"
        if score.quantity is Quantity.SLICES:
            return f"{score.label} {numbers} {self.unit.plural}"
        return f"{uncapitalised(self.label(key))} {numbers}"
