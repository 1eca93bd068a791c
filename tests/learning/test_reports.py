"""The page, the charts and the units that reports share."""

import numpy as np
import pytest
from matplotlib.figure import Figure

from streamdbn.durations import parse_duration
from streamdbn.learning.reports import charts
from streamdbn.learning.reports.page import Page, Section, Table, Verdict
from streamdbn.learning.reports.units import Units


@pytest.mark.parametrize(
    ("length", "slices", "said"),
    [
        ("1d", 1, "1 day"),
        ("1d", 0, "0 days"),
        ("1h", 36, "36 hours"),
        ("1h", 60, "2.5 days"),
        ("1m", 2665, "44.4 hours"),
        ("1m", -2.5, "-2.5 minutes"),
        ("100ms", 3, "0.3 seconds"),
        (None, 2665, "2,665 slices"),
    ],
)
def test_slices_are_said_in_a_unit_that_suits_them(length, slices, said):
    assert Units(length and parse_duration(length)).duration(slices) == said


def test_a_rate_is_for_thirty_days_or_a_thousand_steps():
    assert Units(parse_duration("1h")).rate(3, slices=24 * 60) == 1.5
    assert Units(None).rate(3, slices=500) == 6


def test_a_long_series_is_drawn_with_few_points_and_keeps_its_spike():
    readings = np.zeros(1_000_000)
    readings[123_457] = 9
    axes = Figure().subplots()
    charts.line(axes, np.arange(len(readings)), readings)
    drawn = axes.lines[0].get_ydata()
    assert len(drawn) <= 1200 and drawn.max() == 9


def test_every_text_of_a_page_stays_text():
    name = "<script>{{7*7}}</script>"
    picture = charts.chart(name, lambda axes: axes.plot([0, 1]), wide=True)
    section = Section(name, Verdict(name), [name], [name], [name], [Table([name], [[name, name]])], [picture])
    html = Page(name, Verdict(name), [name], [name], [section]).html()
    assert "<script" not in html and html.count("&lt;script&gt;{{7*7}}") == 15
