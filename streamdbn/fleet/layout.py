"""All that the page and the plots need to know of a config."""

import msgspec
import numpy as np

from streamdbn.arrays import Records
from streamdbn.config import Config
from streamdbn.fleet.charts import Chart, list_charts
from streamdbn.fleet.measures import SOURCE, Measure, list_measures
from streamdbn.fleet.targets import target_states
from streamdbn.tracking.compiled import CompiledModel

MOST_MEASURES = 256


class Rule(msgspec.Struct):
    name: str
    kind: str
    measure: int | None  # silence has none
    raise_at: float
    clear_at: float
    falling: bool
    hold: int
    after: int  # microseconds of silence


class Layout(msgspec.Struct):
    model: str
    slice: int | None  # microseconds
    offset: int
    measures: list[Measure]
    charts: list[Chart]
    alerts: list[Rule]
    risk: int  # the measure to rank by, unless another is chosen
    lead: int | None  # the chart of the discrete variable that matters most
    left_out: int  # measures beyond the limit

    @property
    def drawn(self) -> int:
        """How many measures are on charts. They come first."""
        return 1 + max((number for chart in self.charts for number in chart.measures), default=-1)


def read_layout(compiled: CompiledModel) -> tuple[Layout, Records]:
    """Also gives each measure's SOURCE."""
    config = compiled.config
    found = list_measures(compiled)
    kept = found[:MOST_MEASURES]
    measures = [each.measure for each in kept]
    charts = list(list_charts(config, measures))
    lead = _lead(config, measures, charts)
    layout = Layout(
        model=config.model.label,
        slice=config.time.slice,
        offset=config.time.offset,
        measures=measures,
        charts=charts,
        alerts=_rules(config, measures),
        risk=_risk(config, measures, None if lead is None else charts[lead]),
        lead=lead,
        left_out=len(found) - len(kept),
    )
    return layout, np.array([(each.watched, each.column) for each in kept], SOURCE)


def _rules(config: Config, measures: list[Measure]) -> list[Rule]:
    measure_of = {each.name: number for number, each in enumerate(measures) if each.group == "alert"}
    return [
        Rule(
            name=name,
            kind=alert.subject.kind,
            measure=measure_of.get(name),
            raise_at=alert.raise_at,
            clear_at=alert.clear_at,
            falling=alert.falling,
            hold=alert.hold,
            after=alert.after,
        )
        for name, alert in config.alerts.items()
    ]


def _lead(config: Config, measures: list[Measure], charts: list[Chart]) -> int | None:
    """The first published variable that a forecast or an alert names; failing that, the first."""
    targets = target_states(config)
    posteriors = [
        number
        for number, chart in enumerate(charts)
        if chart.kind == "stack" and measures[chart.measures[0]].group == "posterior"
    ]
    return min(posteriors, key=lambda number: charts[number].title not in targets, default=None)


def _risk(config: Config, measures: list[Measure], lead: Chart | None) -> int:
    """An alert on a state or a value, a forecast of reaching one, an alert on surprise, or the lead's last state."""
    for number, each in enumerate(measures):
        if each.group == "alert" and each.unit != "score":
            return number
        if each.group == "forecast" and config.forecasts[each.name].kind not in ("ahead", "value"):
            return number
    if lead is None or measures[0].group == "alert":
        return 0
    return lead.measures[-1]
