"""Prepares what `forecasts` needs: the joints to ask the tape for, and the weights to put on them."""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from streamdbn import limits
from streamdbn.arrays import Floats, Ints
from streamdbn.compiler import Template
from streamdbn.compiler.junction_tree import Scope, cells
from streamdbn.config import Config
from streamdbn.config.forecasts import Forecast
from streamdbn.errors import ConfigError, listed
from streamdbn.inference import forecast_weights
from streamdbn.inference.chains import MOST_SQUARED, Chain, Schedule
from streamdbn.model import Node
from streamdbn.tracking.result_columns import ResultColumns
from streamdbn.tracking.signals.forecasts import FORECAST, Forecaster, Kind
from streamdbn.tracking.signals.joints import Address
from streamdbn.tracking.timing import FOREVER, Calendar, Timing, period_of

_VARIANT_NUMBERS = 16 * limits.MIB


class _Wanted(NamedTuple):
    place: str  # in the config
    forecast: Forecast
    chain: Chain
    column: int
    combine: Callable[[Floats], Floats]

    @property
    def scheduled(self) -> bool:
        return bool(self.chain.scheduled and self.forecast.slices)

    @property
    def kind(self) -> Kind:
        if self.forecast.kind != "until":
            return Kind.PROBABILITIES
        return Kind.CAPPED_LIFE if self.forecast.slices else Kind.WHOLE_LIFE

    def scope(self, age: int) -> Scope:
        return (Node(self.forecast.variable),) if self.forecast.slices == 0 else self.chain.scope(age)


class ForecastPlan:
    """Every forecast of a discrete variable that is needed. It owns their weights, and caches scheduled ones."""

    def __init__(self, config: Config, template: Template, result_columns: ResultColumns) -> None:
        self._config = config
        self._template = template
        self._result_columns = result_columns
        self._ages = range(template.steady_age + 1)
        self._wanted = list(self._list_wanted())
        for wanted in self._wanted:
            self._check_size(wanted)
        self.horizon = max((each.forecast.slices or 0 for each in self._wanted if each.scheduled), default=0)

    def joints(self, age: int) -> list[Scope]:
        return [wanted.scope(age) for wanted in self._wanted]

    def _list_wanted(self) -> Iterator[_Wanted]:
        config = self._config
        chains = {}
        for forecast in [*config.forecasts.values(), *(each.subject.forecast for each in config.alerts.values())]:
            if forecast and not forecast.continuous and forecast not in chains:
                chains[forecast] = Chain(config.model, forecast.variable, forecast.states)
        for name, forecast in config.forecasts.items():
            if forecast.continuous:
                continue
            column = self._result_columns.columns["forecast", name, *forecast.keys(config.model)[0]]
            combine = (lambda rows: rows[:1]) if forecast.kind == "reaches" else (lambda rows: rows)
            yield _Wanted(f"forecasts.{name}", forecast, chains[forecast], column, combine)
        for name, alert in config.alerts.items():
            if (forecast := alert.subject.forecast) and not forecast.continuous and alert.subject.kind == "probability":
                combine = _for_and_against(alert.subject.states or (0,))
                yield _Wanted(f"alerts.{name}", forecast, chains[forecast], self._result_columns.watched[name], combine)

    def _check_size(self, wanted: _Wanted) -> None:
        sizes = self._template.sizes
        tree = self._template.steady.tree
        forecast = wanted.forecast
        scope = max(map(wanted.scope, self._ages), key=lambda scope: cells(scope, sizes))
        size = cells(scope, sizes)
        depends = f"{wanted.place}: the future of {forecast.variable} depends on"
        apart = not any(set(scope).issubset(clique) for clique in tree.cliques)
        if size > limits.FORECAST_CELLS or (apart and size * cells(tree.largest, sizes) > limits.JOINT_WORK):
            raise ConfigError(
                f"{depends} the joint of {listed(scope)}, whose {size:,} cells are too many. Forecast a variable with "
                "fewer ancestors."
            )
        if forecast.slices is None and wanted.chain.scheduled:
            raise ConfigError(f"{depends} the schedule of {wanted.chain.scheduled[0]}, so it needs a `cap`. Add one.")
        if forecast.slices is None and size > MOST_SQUARED:
            raise ConfigError(f"{depends} {size:,} joint states, and over {MOST_SQUARED:,} need a `cap`. Add one.")
        most = limits.SCHEDULED_FORECAST_NUMBERS if wanted.scheduled else limits.FORECAST_NUMBERS
        if (forecast.kind == "until" or size > MOST_SQUARED) and (forecast.slices or 0) * size > most:
            raise ConfigError(
                f"{depends} {size:,} joint states, so {forecast.slices:,} slices are too many. Look at most "
                f"{most // size:,} ahead, or use a longer `time.slice`."
            )

    def _weights(self, wanted: _Wanted, age: int, schedule: Schedule) -> Floats:
        forecast = wanted.forecast
        chain = wanted.chain
        if forecast.slices == 0:
            rows = np.eye(self._template.sizes[Node(forecast.variable)])
            return wanted.combine(_for_and_against(forecast.states)(rows) if forecast.states else rows)
        try:
            if forecast.slices is None:
                return forecast_weights.whole_life(chain, age)
        except ConfigError as error:
            raise ConfigError(f"{wanted.place}: {error}") from None
        make = {
            "ahead": forecast_weights.distribution,
            "reaches": forecast_weights.reaching,
            "until": forecast_weights.capped_life,
        }
        return wanted.combine(make[forecast.kind](chain, age, schedule, forecast.slices))

    def _tables(self, wanted: _Wanted, schedule: Schedule) -> list[Floats]:
        """By age, up to the chain's steady one."""
        return [self._weights(wanted, age, schedule) for age in range(wanted.chain.steady + 1)]

    def forecaster(self, address: Address) -> Forecaster:
        entries = np.zeros((len(self._ages), len(self._wanted)), FORECAST)
        fixed = [np.zeros(0)]
        varying = [np.zeros(0)]
        for k, wanted in enumerate(self._wanted):
            store = varying if wanted.scheduled else fixed
            any_schedule = [((0,) * len(wanted.chain.scheduled), FOREVER)]
            # Each age's table also serves the later ages, until the next takes over.
            for first, table in enumerate(self._tables(wanted, any_schedule)):
                own = entries[first:, k]
                own["kind"] = wanted.kind
                own["joint"] = [address(age, wanted.scope(age)) for age in self._ages[first:]]
                own["rows"], own["cells"] = table.shape
                own["scheduled"] = wanted.scheduled
                own["weights"] = sum(map(len, store))
                own["column"] = wanted.column
                store.append(table.ravel())
        variant = np.concatenate(varying)
        self.most_variants = _VARIANT_NUMBERS // max(len(variant), 1)
        self._variant = lru_cache(min(self.most_variants, 16_384))(self._make_variant)
        joint = np.zeros(entries["cells"].max(initial=0))
        none = np.zeros(0, np.int64)
        return Forecaster(entries, np.concatenate(fixed), none, none, variant[None], joint)

    def scheduled(self, forecaster: Forecaster, numbers: Ints, timing: Timing, calendar: Calendar) -> Forecaster:
        """With the weights for slices of these numbers. Those that face the same schedule share them."""
        numbers = np.unique(numbers)
        places = dict[Schedule, int]()
        futures = (tuple(_future(timing, calendar, number, self.horizon)) for number in numbers.tolist())
        variant = np.array([places.setdefault(future, len(places)) for future in futures])
        variants = np.array(list(map(self._variant, places)))
        return forecaster._replace(numbers=np.append(numbers, FOREVER), variant=variant, variants=variants)

    def _make_variant(self, future: Schedule) -> Floats:
        regimes = self._config.model.regimes
        tables = []
        for wanted in filter(lambda wanted: wanted.scheduled, self._wanted):
            own = [regimes.index(name) for name in wanted.chain.scheduled]
            tables += self._tables(wanted, [(tuple(states[k] for k in own), slices) for states, slices in future])
        return np.concatenate([table.ravel() for table in tables])


def _for_and_against(chosen: tuple[int, ...]) -> Callable[[Floats], Floats]:
    return lambda rows: np.array([rows[list(chosen)].sum(axis=0), np.delete(rows, chosen, axis=0).sum(axis=0)])


def _future(timing: Timing, calendar: Calendar, number: int, slices: int) -> Iterator[tuple[tuple[int, ...], int]]:
    """The states of all the regimes in the slices after this one."""
    while slices:
        period, length = period_of(timing, calendar, number + 1)
        length = min(int(length), slices)
        yield tuple(0 if math.isnan(state) else int(state) for state in calendar.week_states[period].tolist()), length
        number = number + length
        slices = slices - length
