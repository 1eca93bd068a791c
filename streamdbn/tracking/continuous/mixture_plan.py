"""Prepares what `forecasting` needs: the joints to ask the tape for, where the Gaussians lie, and their rows."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdbn import limits
from streamdbn.arrays import Floats, Ints, Records
from streamdbn.compiler import Template
from streamdbn.compiler.junction_tree import Scope, cells, scope_of
from streamdbn.config import Config
from streamdbn.config.forecasts import MOMENTS, Forecast
from streamdbn.errors import ConfigError, listed
from streamdbn.model import Node
from streamdbn.tape.belief import belief_layout, block_shapes
from streamdbn.tape.lowering import Lowering
from streamdbn.tape.operations import ONE_CELL, ZERO_CELL
from streamdbn.tracking.continuous import crossings, mixtures, paths
from streamdbn.tracking.continuous.forecasting import LIFE_WIDTH, ContinuousForecaster, Kind, forecasting_routine
from streamdbn.tracking.continuous.mixtures import NOT_CARRIED
from streamdbn.tracking.continuous.places import gaussian_places
from streamdbn.tracking.continuous.projections import Projection
from streamdbn.tracking.result_columns import ResultColumns
from streamdbn.tracking.signals.joints import Address

_LARGEST_WEIGHT = 1e60


class _Wanted(NamedTuple):
    place: str  # in the config
    forecast: Forecast
    kind: Kind
    column: int
    with_complement: bool = False

    @property
    def waits(self) -> bool:
        return self.kind in (Kind.REACHES, Kind.LIFE)


class MixturePlan:
    """Every forecast of a continuous variable that the config publishes or alerts on."""

    def __init__(self, config: Config, template: Template, result_columns: ResultColumns) -> None:
        self._model = config.model
        self._template = template
        self._ages = range(template.steady_age + 1)
        self._wanted = list(_list_wanted(config, result_columns))
        self._projections = {
            each.forecast.variable: Projection(config.model, each.forecast.variable) for each in self._wanted
        }
        self._blocks = template.block_of
        self._places = dict(
            zip(template.blocks, gaussian_places(belief_layout(template), block_shapes(template)), strict=True)
        )
        for wanted in self._wanted:
            self._check(wanted)

    def joints(self, age: int) -> list[Scope]:
        return [
            scope
            for each in self._wanted
            for scope in (self._scope(each.forecast, age), (Node(each.forecast.variable),))
        ]

    def _given(self, name: str, age: int) -> Scope:
        """The discrete nodes that choose a Gaussian of the variable's block."""
        return self._blocks[name].given(age) if name in self._blocks else ()

    def _scope(self, forecast: Forecast, age: int) -> Scope:
        projection = self._projections[forecast.variable]
        needed = projection.needed(age).intersection(projection.scope) if forecast.slices else set()
        return scope_of([*needed, *self._given(forecast.variable, age)])

    def _check(self, wanted: _Wanted) -> None:
        forecast = wanted.forecast
        projection = self._projections[forecast.variable]
        sizes = self._template.sizes
        depends = f"{wanted.place}: the future of {forecast.variable} depends on"
        if forecast.slices and projection.scheduled:
            raise ConfigError(
                f"{depends} the schedule of {projection.scheduled[0]}, which the forecast of a continuous variable "
                "cannot follow. Forecast a variable that the schedule does not move, or let records report the regime."
            )
        scope = max((self._scope(forecast, age) for age in self._ages), key=lambda scope: cells(scope, sizes))
        moves = max(cells(scope, sizes), projection.most_moves if forecast.slices else 0)
        joint_work = cells(scope, sizes) * cells(self._template.steady.tree.largest, sizes)
        if (
            moves > limits.FORECAST_MOVES
            or moves * projection.size**2 > limits.FORECAST_NUMBERS
            or joint_work > limits.JOINT_WORK
        ):
            raise ConfigError(
                f"{depends} {listed([*scope, *projection.numbers])}, which can move in too many ways ({moves:,}). "
                "Forecast a variable with fewer ancestors."
            )
        work = projection.endings * moves * projection.size**2 * projection.spread_size
        most = limits.FORECAST_WORK // work
        if wanted.waits:
            numbers = (projection.steady + 1) * projection.endings * projection.cells * projection.row_width
            most = min(most, limits.FORECAST_NUMBERS // numbers)
        ends = self._stride_ends(wanted)
        most_strides = limits.FORECAST_NUMBERS // (projection.cells * len(paths.Part) * paths.PATHS)
        if len(ends) - 1 > most_strides:
            most = min(most, int(ends[most_strides]))
        if (forecast.slices or 0) > most:
            raise ConfigError(
                f"{depends} {listed([*scope, *projection.numbers])}, so {forecast.slices:,} slices are too many. Look "
                f"at most {most:,} ahead, or use a longer `time.slice`."
            )

    def _stride_ends(self, wanted: _Wanted) -> Ints:
        """There are no strides unless paths are followed."""
        follows = wanted.waits and not self._projections[wanted.forecast.variable].switching
        return paths.stride_ends((follows and wanted.forecast.slices) or 0)

    def _paths(self, forecast: Forecast, ends: Ints) -> Floats:
        projection = self._projections[forecast.variable]
        if len(ends) == 1 or not forecast.level:
            return np.zeros(0)
        steps = projection.steady_steps()
        return np.array([paths.noise_paths(*step, projection.own, forecast.level.sign, ends) for step in steps])

    def _rows(self, wanted: _Wanted) -> list[Floats]:
        """By age, up to the projection's steady one."""
        forecast = wanted.forecast
        projection = self._projections[forecast.variable]
        if not forecast.slices:
            return [np.zeros(0)]
        tables = (projection.up_to if wanted.waits else projection.ahead)(forecast.slices)
        if not all(np.abs(table).max() < _LARGEST_WEIGHT for table in tables):
            raise ConfigError(
                f"{wanted.place}: under this model {forecast.variable} grows without bound, and is beyond all numbers "
                f"after {forecast.slices:,} slices. Look less far ahead, or check its weights."
            )
        return tables

    def _gaussians(self, forecast: Forecast, age: int, lowering: Lowering) -> Records:
        """For each cell of the joint."""
        sizes = self._template.sizes
        scope = self._scope(forecast, age)
        block = self._blocks.get(forecast.variable)
        gaussians = np.zeros(cells(scope, sizes), mixtures.GAUSSIAN)
        for gaussian, cell in zip(gaussians, np.ndindex(*(sizes[node] for node in scope)), strict=True):
            states = dict(zip(scope, cell, strict=True))
            gaussian["cell"] = self._projections[forecast.variable].cell(states)
            if not block:
                continue
            index = 0
            for node in block.given(age):
                index = index * sizes[node] + states[node]
            for part in ("means", "variances", "links"):
                gaussian[part] = lowering.layout.next + getattr(self._places[block][index], part)
        return gaussians

    def _nodes(self, name: str, lowering: Lowering) -> Records:
        """For each entry of z. One that is neither carried nor a covariate has no weight."""
        carried = self._blocks[name].carried if name in self._blocks else ()
        nodes = [(NOT_CARRIED, ONE_CELL)]
        for node in self._projections[name].numbers:
            if node.name in self._model.covariates and not node.lag:
                nodes.append((NOT_CARRIED, lowering.value_cell(node.name)))
            else:
                nodes.append((carried.index(node) if node in carried else NOT_CARRIED, ZERO_CELL))
        return np.array(nodes, mixtures.NODE)

    def forecaster(self, lowering: Lowering, address: Address) -> ContinuousForecaster:
        entries = np.zeros((len(self._ages), len(self._wanted)), mixtures.FORECAST)
        places = [np.zeros(0, np.int64)]
        rows = [np.zeros(0)]
        for own, wanted in zip(entries.T, self._wanted, strict=True):
            forecast = wanted.forecast
            nodes = self._nodes(forecast.variable, lowering)
            self._describe(own, wanted, nodes)
            own["nodes"] = _append(places, nodes.view(np.int64))
            # Each age's table also serves the later ages, until the next takes over.
            for first, table in enumerate(self._rows(wanted)):
                own["rows"][first:] = _append(rows, table)
            ends = self._stride_ends(wanted)
            own["strides"] = len(ends) - 1
            own["stride_ends"] = _append(places, ends)
            own["draws"] = _append(rows, paths.draws(len(nodes)))
            own["paths"] = _append(rows, self._paths(forecast, ends))
            for age, entry in enumerate(own):
                gaussians = self._gaussians(forecast, age, lowering)
                entry["posterior"] = address(age, (Node(forecast.variable),))
                entry["joint"] = address(age, self._scope(forecast, age))
                entry["joint_cells"] = len(gaussians)
                entry["gaussians"] = _append(places, gaussians.view(np.int64))
        gathered = entries["joint_cells"] * mixtures.gathered_width(entries["size"])
        components = entries["joint_cells"] * entries["endings"]
        waiting = crossings.scratch_size(entries["strides"].max(initial=0), entries["size"].max(initial=0))
        return ContinuousForecaster(
            routine=forecasting_routine().address if self._wanted else 0,
            forecasts=entries,
            places=np.concatenate(places),
            rows=np.concatenate(rows),
            gathered=np.zeros(gathered.max(initial=0)),
            components=np.zeros(components.max(initial=0), mixtures.COMPONENT).view(np.float64),
            waiting=np.zeros(LIFE_WIDTH + waiting),
        )

    def _describe(self, entries: Records, wanted: _Wanted, nodes: Records) -> None:
        """The fields that are the same at every age."""
        forecast = wanted.forecast
        projection = self._projections[forecast.variable]
        own = projection.own
        entries["kind"] = wanted.kind
        entries["slices"] = forecast.slices
        entries["column"] = wanted.column
        entries["with_complement"] = wanted.with_complement
        entries["own"] = NOT_CARRIED if nodes[own]["carried"] == NOT_CARRIED else own
        entries["size"] = projection.size
        entries["spread_size"] = projection.spread_size
        entries["cells"] = projection.cells
        entries["endings"] = projection.endings if forecast.slices else 1
        if forecast.level:
            entries["level"] = forecast.level.value
            entries["sign"] = forecast.level.sign


def _append(parts: list[NDArray[Any]], part: NDArray[Any]) -> int:
    """Returns where it will start, once the parts are joined."""
    parts.append(part.ravel())
    return sum(map(len, parts[:-1]))


def _list_wanted(config: Config, columns: ResultColumns) -> Iterator[_Wanted]:
    kinds = {"value": Kind.INTERVAL, "past": Kind.PAST, "reaches": Kind.REACHES, "until": Kind.LIFE}
    for name, forecast in config.forecasts.items():
        if forecast.continuous:
            column = columns.columns["forecast", name, *forecast.keys(config.model)[0]]
            yield _Wanted(f"forecasts.{name}", forecast, kinds[forecast.kind], column)
    for name, first in columns.own.items():
        subject = config.alerts[name].subject
        if not (subject.forecast and subject.forecast.continuous):
            continue
        kind = Kind.MOMENTS if subject.statistic in MOMENTS else kinds[subject.forecast.kind]
        yield _Wanted(f"alerts.{name}", subject.forecast, kind, first, subject.kind == "probability")
