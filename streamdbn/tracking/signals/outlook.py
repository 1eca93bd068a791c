"""Prepares what `measures` needs: the joints to ask the tape for, and the numbers that do not depend on the entity."""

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
from streamdbn.model import Node, Table
from streamdbn.model.network import Law
from streamdbn.tape.lowering import Lowering
from streamdbn.tape.operations import EVIDENCE, ONE_CELL
from streamdbn.tape.pool_layout import Layout, result_addresses
from streamdbn.tracking.result_columns import ResultColumns
from streamdbn.tracking.signals import measures
from streamdbn.tracking.signals.measures import Forecaster, Scorer
from streamdbn.tracking.timing import FOREVER, Calendar, Timing, period_of

_VARIANT_NUMBERS = 16 * limits.MIB

Address = Callable[[int, Scope], int]  # of a joint in the pool, at an age


class _Wanted(NamedTuple):
    place: str  # in the config
    forecast: Forecast
    chain: Chain
    column: int
    combine: Callable[[Floats], Floats]

    @property
    def scheduled(self) -> bool:
        return bool(self.chain.scheduled and self.forecast.slices)

    def scope(self, age: int) -> Scope:
        return (Node(self.forecast.variable),) if self.forecast.slices == 0 else self.chain.scope(age)


class Outlook:
    def __init__(self, config: Config, template: Template, result_columns: ResultColumns) -> None:
        self._config, self._template, self._result_columns = config, template, result_columns
        self._ages, self._wanted = range(template.steady_age + 1), list(self._list_wanted())
        for wanted in self._wanted:
            self._check_size(wanted)
        self.horizon = max((each.forecast.slices or 0 for each in self._wanted if each.scheduled), default=0)

    def queries(self, age: int) -> list[Scope]:
        """The published variables come first."""
        scopes = [(Node(name),) for name in self._config.published] + [each.scope(age) for each in self._wanted]
        return list(filter(None, dict.fromkeys(scopes + [law.parents for law in self._laws(age)])))

    def _list_wanted(self) -> Iterator[_Wanted]:
        config, chains = self._config, {}
        for forecast in [*config.forecasts.values(), *(each.subject.forecast for each in config.alerts.values())]:
            if forecast and forecast not in chains:
                chains[forecast] = Chain(config.model, forecast.variable, forecast.states)
        for name, forecast in config.forecasts.items():
            column = self._result_columns.columns["forecast", name, *forecast.keys(config.model)[0]]
            combine = (lambda rows: rows[:1]) if forecast.kind == "reaches" else (lambda rows: rows)
            yield _Wanted(f"forecasts.{name}", forecast, chains[forecast], column, combine)
        for name, alert in config.alerts.items():
            if (forecast := alert.subject.forecast) and alert.subject.kind == "probability":
                combine = _for_and_against(alert.subject.states or (0,))
                yield _Wanted(f"alerts.{name}", forecast, chains[forecast], self._result_columns.watched[name], combine)

    def _check_size(self, wanted: _Wanted) -> None:
        sizes, tree, forecast = self._template.sizes, self._template.steady.tree, wanted.forecast
        scope = max(map(wanted.scope, self._ages), key=lambda scope: cells(scope, sizes))
        size, depends = cells(scope, sizes), f"{wanted.place}: the future of {forecast.variable} depends on"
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
        forecast, chain = wanted.forecast, wanted.chain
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

    def addresses(self, layout: Layout) -> Address:
        places: dict[tuple[int, Scope], int] = {}
        for age in self._ages:
            queries, places[age, ()] = self.queries(age), ONE_CELL
            for scope, address in zip(queries, result_addresses(layout, queries, self._template.sizes), strict=True):
                places[age, scope] = address
        return lambda age, scope: places[age, scope]

    def forecaster(self, address: Address) -> Forecaster:
        entries = np.zeros((len(self._ages), len(self._wanted), 7), np.int64)
        stores: tuple[list[Floats], list[Floats]] = [np.zeros(0)], [np.zeros(0)]
        for k, wanted in enumerate(self._wanted):
            store, forecast = stores[wanted.scheduled], wanted.forecast
            kind = (measures.CAPPED_LIFE if forecast.slices else measures.WHOLE_LIFE) * (forecast.kind == "until")
            for first, table in enumerate(self._tables(wanted, [((0,) * len(wanted.chain.scheduled), FOREVER)])):
                fields = (table.shape[1], sum(map(len, store)), len(table), wanted.column, kind, wanted.scheduled)
                entries[first:, k] = [(address(age, wanted.scope(age)), *fields) for age in self._ages[first:]]
                store.append(table.ravel())
        fixed, variant = map(np.concatenate, stores)
        self.most_variants = _VARIANT_NUMBERS // max(len(variant), 1)
        self._variant = lru_cache(min(self.most_variants, 16_384))(self._make_variant)
        none = np.zeros(0, np.int64)
        return Forecaster(entries, fixed, none, none, variant[None], np.zeros(entries[..., 1].max(initial=0)))

    def scheduled(self, forecaster: Forecaster, numbers: Ints, timing: Timing, calendar: Calendar) -> Forecaster:
        """With the weights for slices of these numbers. Those that face the same schedule share them."""
        numbers, places = np.unique(numbers), dict[Schedule, int]()
        futures = (tuple(_future(timing, calendar, number, self.horizon)) for number in numbers.tolist())
        variant = np.array([places.setdefault(future, len(places)) for future in futures])
        variants = np.array(list(map(self._variant, places)))
        return forecaster._replace(numbers=np.append(numbers, FOREVER), variant=variant, variants=variants)

    def _make_variant(self, future: Schedule) -> Floats:
        regimes, tables = self._config.model.regimes, []
        for wanted in filter(lambda wanted: wanted.scheduled, self._wanted):
            own = [regimes.index(name) for name in wanted.chain.scheduled]
            tables += self._tables(wanted, [(tuple(states[k] for k in own), slices) for states, slices in future])
        return np.concatenate([table.ravel() for table in tables])

    def _laws(self, age: int) -> list[Law]:
        return list(filter(None, (self._template.network.variables[name].law_at(age) for name in self._config.scored)))

    def scorer(self, address: Address, lowering: Lowering) -> Scorer:
        config, columns, laws, end = self._config, lowering.columns, [np.zeros(0)], 0
        sensors = np.zeros((len(self._ages), len(config.scored), 6), np.int64)
        for age in self._ages:
            for k, (name, law) in enumerate(zip(config.scored, self._laws(age), strict=True)):
                column, size = columns.number[name], cells(law.parents, self._template.sizes)
                raw = EVIDENCE + columns.sources[column]
                sensors[age, k] = (
                    address(age, law.parents),
                    size,
                    end,
                    lowering.features.get(name, raw),
                    raw,
                    columns.states[column],
                )
                laws.append(_surprises(law).ravel())
                end += len(laws[-1])
        column = self._result_columns.columns.get(("surprise", "overall"), 0)
        return Scorer(sensors, np.concatenate(laws), config.surprise.memory, config.surprise.stuck, column)


def _for_and_against(chosen: tuple[int, ...]) -> Callable[[Floats], Floats]:
    return lambda rows: np.array([rows[list(chosen)].sum(axis=0), np.delete(rows, chosen, axis=0).sum(axis=0)])


def _future(timing: Timing, calendar: Calendar, number: int, slices: int) -> Iterator[tuple[tuple[int, ...], int]]:
    """The states of all the regimes in the slices after this one."""
    while slices:
        period, length = period_of(timing, calendar, number + 1)
        length = min(int(length), slices)
        yield tuple(0 if math.isnan(state) else int(state) for state in calendar.week_states[period].tolist()), length
        number, slices = number + length, slices - length


def _surprises(law: Law) -> Floats:
    """A reading's surprise is minus its log likelihood, less what that is on average."""
    if isinstance(law, Table):
        surprisal = -np.log(np.maximum(law.probabilities, 1e-300))
        excess: Floats = surprisal - (law.probabilities * surprisal).sum(axis=-1, keepdims=True)
        return excess
    if law.df is None:
        return np.stack(np.broadcast_arrays(law.mean, math.sqrt(0.5) / law.scale, 0.0, 0.5), axis=-1)
    from scipy.special import digamma

    power = (law.df + 1) / 2
    expected = power * (digamma(power) - digamma(law.df / 2))
    return np.stack([law.mean, 1 / (law.scale * np.sqrt(law.df)), power, expected], axis=-1)
