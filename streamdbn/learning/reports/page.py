"""A report as one page that needs no other file. The template escapes every text, so users' names stay text."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from importlib import resources
from typing import NamedTuple


class Tone(StrEnum):
    """Colours a verdict. Its words must say the same."""

    GOOD = "good"
    UNSURE = "unsure"
    BAD = "bad"
    PLAIN = "plain"


class Verdict(NamedTuple):
    text: str
    tone: Tone = Tone.PLAIN


class Table(NamedTuple):
    """The first cell of each row is its heading."""

    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    numeric: bool = True  # whether the other cells are aligned as numbers


class Chart(NamedTuple):
    """Made by `charts.chart`. Each image is a data address."""

    caption: str
    image: str  # fits a phone
    wide_image: str | None = None  # in its place, across a wider page


@dataclass(frozen=True)
class Section:
    """Shown in the order of these fields."""

    title: str
    verdict: Verdict | None = None
    paragraphs: Sequence[str] = ()
    points: Sequence[str] = ()  # a list
    commands: Sequence[str] = ()
    tables: Sequence[Table] = ()
    charts: Sequence[Chart] = ()


@dataclass(frozen=True)
class Page:
    """Owns what a report says. It opens with the verdict, and the points that bear it out."""

    title: str
    verdict: Verdict
    points: Sequence[str] = ()
    paragraphs: Sequence[str] = ()
    sections: Sequence[Section] = ()

    def html(self) -> str:
        import jinja2

        folder = resources.files(__package__)
        environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
        template = environment.from_string(folder.joinpath("page.html").read_text(encoding="utf-8"))
        return template.render(page=self, style=folder.joinpath("page.css").read_text(encoding="utf-8"))
