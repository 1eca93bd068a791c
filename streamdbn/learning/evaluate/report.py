"""What `evaluate` found, as tables, JSON or a page."""

import json
import textwrap
from dataclasses import dataclass

from streamdbn.errors import printable
from streamdbn.learning.evaluate.layout import Layout
from streamdbn.learning.evaluate.samples import AlertSamples, LifeSamples, Timeline
from streamdbn.learning.evaluate.scores import Scores
from streamdbn.learning.evaluate.scoring import Subject
from streamdbn.learning.reports.page import Section
from streamdbn.learning.reports.units import Units

_WIDTH = 110
_LEAST_LABEL_WIDTH = 30
_COLUMN_GAP = 3


@dataclass(frozen=True)
class Report:
    """Owns the scores, in the shape of the JSON. The tables and the page are views of them."""

    scores: Scores
    samples: dict[Subject, LifeSamples | AlertSamples | None]
    timeline: Timeline

    @property
    def verdict(self) -> str:
        return self._layout().verdict().text

    def json(self) -> str:
        return json.dumps(self.scores, indent=2, allow_nan=False) + "\n"

    def html(self) -> str:
        """One page that needs no other file."""
        from streamdbn.learning.evaluate.plots import Plots

        plots = Plots(self.scores, self.timeline)
        return self._layout().page({key: plots.of(key, samples) for key, samples in self.samples.items()}).html()

    def __str__(self) -> str:
        """The verdict comes last, where a terminal leaves it in view."""
        page = self._layout().page(charts={})
        verdict = [_wrapped(page.verdict.text), *(_wrapped(point, "- ") for point in page.points)]
        blocks = [_wrapped(" ".join(page.paragraphs)), *map(_as_text, page.sections), "\n".join(verdict)]
        return "\n\n".join(blocks) + "\n"

    def _layout(self) -> Layout:
        return Layout(self.scores, Units(self.timeline.time.slice))


def _printable(text: str) -> str:
    """A name must not be able to steer the terminal."""
    return printable(text, "?")


def _wrapped(text: str, indent: str = "") -> str:
    return textwrap.fill(
        _printable(text), _WIDTH, initial_indent=indent, subsequent_indent=" " * len(indent), break_on_hyphens=False
    )


def _as_text(section: Section) -> str:
    (table,) = section.tables
    rows = [[_printable(section.title), *table.headings[1:]]]
    rows += [["  " + _printable(label), *cells] for label, *cells in table.rows]
    label_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = []
    for label, *cells in rows:
        padded = [cell.rjust(width + _COLUMN_GAP) for cell, width in zip(cells, widths, strict=True)]
        lines.append(label.ljust(max(label_width, _LEAST_LABEL_WIDTH)) + "".join(padded))
    return "\n".join([*lines, *(_wrapped(text, "  ") for text in section.paragraphs)])
