"""What `evaluate` found, as tables, JSON or a page."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from streamdbn.arrays import Floats, Ints
from streamdbn.errors import counted, listed
from streamdbn.learning.evaluate.scores import Scores

_LEAST_LABEL_WIDTH = 30
_COLUMN_GAP = 3

# By key of the scores: the row's label, and the format of its numbers.
_MEASURES = {
    "accuracy": ("Accuracy", ".2%"),
    "brier": ("Brier score", ".4f"),
    "calibration_error": ("Calibration error", ".4f"),
    "rmse": ("RMSE, slices", ",.2f"),
    "mae": ("Mean absolute error, slices", ",.2f"),
    "bias": ("Mean error, slices", "z,.2f"),
    "coverage": ("Within p05 to p95", ".1%"),
    "width": ("p95 less p05, slices", ",.1f"),
    "firings": ("Firings", ","),
    "false_alarms": ("False alarms", ","),
    "undecided": ("Firings too near the end to judge", ","),
    "precision": ("Precision", ".1%"),
    "recall": ("Recall", ".1%"),
    "already_on": ("Caught only by being on already", ","),
    "lead_time": ("Median lead time, slices", ",g"),
    "flaps": ("Flaps", ","),
    "false_share": ("Healthy time spent firing", ".2%"),
    "firing_share": ("Time spent firing", ".2%"),
}


class LifeSamples(NamedTuple):
    said: Floats  # [rows, (mean, p05, p50, p95)]
    happened: Floats  # [rows]
    marked: Ints  # the rows to plot one by one


class Samples(NamedTuple):
    """What the plots need beyond the scores."""

    lives: dict[str, LifeSamples]  # by forecast
    leads: dict[str, Floats]  # by alert


class Section(NamedTuple):
    kind: str  # a key of the scores
    name: str
    title: str
    headings: list[str]
    rows: list[list[str]]
    remark: str = ""


@dataclass(frozen=True)
class Report:
    """Owns the scores, in the shape of the JSON. The tables and the page are views of them."""

    scores: Scores
    samples: Samples

    def json(self) -> str:
        return json.dumps(self.scores, indent=2, allow_nan=False) + "\n"

    def html(self) -> str:
        """One page that needs no other file."""
        from streamdbn.learning.evaluate.html_report import render

        return render(self)

    def __str__(self) -> str:
        return "\n\n".join([" ".join(self.preamble()), *map(_as_text, self.sections())]) + "\n"

    def preamble(self) -> Iterator[str]:
        scores = self.scores
        histories = counted(scores["histories"], "history", "histories")
        folds = f", cross-validated in {scores['folds']} folds" if scores["folds"] else ""
        yield f"{scores['model']} on {scores['slices']:,} slices in {histories}{folds}."
        if scores["withheld"]:
            yield f"Withheld from the operator: {listed(scores['withheld'])}."
        if scores["unscored"]:
            yield f"Not scored, for want of the truth: {listed(scores['unscored'])}."

    def sections(self) -> Iterator[Section]:
        for kind, word in [("variables", "Posterior"), ("forecasts", "Forecast")]:
            for name, found in self.scores[kind].items():
                columns = {f"{found['slices']:,} slices": found, "Best constant": found["baseline"]}
                if last := found.get("last_slice"):
                    columns |= {f"{last['slices']:,} last slices": last, "Best constant there": last["baseline"]}
                yield Section(kind, name, f"{word} {name}", *_table(columns))
        for name, found in self.scores["alerts"].items():
            columns = {"As configured": found}
            if suggested := found.get("suggested"):
                columns["As suggested"] = suggested
            if baseline := found["baseline"]:
                columns[f"At age {baseline['age']:,}"] = baseline
            yield Section("alerts", name, f"Alert {name}", *_table(columns), _remark(found))


def _table(columns: dict[str, Scores]) -> tuple[list[str], list[list[str]]]:
    first = next(iter(columns.values()))
    rows = [
        [label, *(_cell(each.get(key), style) for each in columns.values())]
        for key, (label, style) in _MEASURES.items()
        if key in first
    ]
    return ["", *columns], rows


def _cell(value: float | None, style: str) -> str:
    return "-" if value is None else format(value, style)


def _remark(found: Scores) -> str:
    text = "Nothing says when it should fire."
    if "events" in found:
        text = f"Events: {found['events']:,}. A firing is true if one comes within {found['window']:,} slices."
    if "allowed" not in found:
        return text
    text += f" The budget allows {found['allowed']:,.1f} {'false alarms' if 'events' in found else 'firings'} here."
    if (level := found["suggested"]) is None:
        return f"{text} No level keeps within it without staying on: try a longer `hold`."
    return f"{text} Suggested: {{raise: {level['raise']:g}, clear: {level['clear']:g}}}."


def _as_text(section: Section) -> str:
    title = "".join(letter if letter.isprintable() else "?" for letter in section.title)
    rows = [[title, *section.headings[1:]]]
    rows += [["  " + label, *cells] for label, *cells in section.rows]
    label_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = []
    for label, *cells in rows:
        padded = [cell.rjust(width + _COLUMN_GAP) for cell, width in zip(cells, widths, strict=True)]
        lines.append(label.ljust(max(label_width, _LEAST_LABEL_WIDTH)) + "".join(padded))
    if section.remark:
        lines.append("  " + section.remark)
    return "\n".join(lines)
