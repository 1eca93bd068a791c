"""The E-step. Its plans are made once, and each iteration binds new numbers to them."""

import copy
import math
from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from streamdbn import limits
from streamdbn.arrays import Floats, Records
from streamdbn.compiler import Inference, Template, compile_template
from streamdbn.compiler.junction_tree import Scope, cells
from streamdbn.compiler.plan import Plan, Planner
from streamdbn.errors import ModelError
from streamdbn.learning.fit.blocks import Blocks, Iteration
from streamdbn.learning.fit.em_network import MOVE, Distributions, Network
from streamdbn.learning.fit.regression_plan import RegressionPlan
from streamdbn.learning.fit.statistics import COLUMN, SUMMAND, Statistic, SufficientStatistics
from streamdbn.learning.history.histories import Histories, variable_of
from streamdbn.model import Density, Model, Node, Role, Variable
from streamdbn.model.outline import Place
from streamdbn.native.lanes import WIDE, aligned_zeros
from streamdbn.tape.evidence import Columns
from streamdbn.tape.lowering import Lowering
from streamdbn.tape.operations import EVIDENCE, ONE_CELL
from streamdbn.tape.pool_layout import lay_out, result_addresses

MOST_SUMS_BYTES = 1024 * limits.MIB


class Expected(NamedTuple):
    log_likelihood: float
    sums: dict[Place, Floats]  # each distribution's sufficient statistics


class Expectation:
    """Owns the plans, the histories laid out in blocks, and the place of each distribution's statistics."""

    def __init__(self, network: Network, histories: Histories, centres: Mapping[Place, Floats]) -> None:
        """`centres` has, for each linked variable's distribution, the values about which its inputs are summed."""
        self._network = network
        model = network.model({})
        # An input that no record reports needs a column too, or it would be 0 and not its default.
        unreported = [name for name in (*model.regimes, *model.covariates) if name not in histories.columns]
        self._histories = histories.updated({name: np.full(len(histories.numbers), np.nan) for name in unreported})
        self._names = list(self._histories.columns)
        self._template = _compile(model)
        self._columns = Columns(model)
        ages = range(self._template.steady_age + 1)
        sizes = {place: math.prod(network.statistics_shape(place)) for place in network.stand_ins}
        self._sums_at, self._sums = _end_to_end(sizes)
        _check_sums(self._sums)
        self._regressions = RegressionPlan(self._template, centres, self._sums_at)
        self._densities_at, _ = _end_to_end(
            {place: each.size for place, each in self._packed(network.stand_ins).items()}
        )
        self._queries = list(map(self._queries_at, ages))
        self._widest = max(self._queries, key=lambda queries: sum(cells(q, self._template.sizes) for q in queries))
        self._layout = lay_out(self._template, self._columns, self._widest)
        planners = [Planner(self._template, age) for age in ages]
        self._plans = [
            [planner.forward(self._names, ()) for planner in planners],
            list(map(self._plan_back, planners, ages)),
        ]
        by_age = [list(self._summands_at(age)) for age in ages]
        value_cell = Lowering(self._template, self._widest).value_cell
        for age in ages:
            self._regressions.add_age(age, self._results(age), value_cell)
        self._statistics = SufficientStatistics(
            *self._evidence_places(),
            summands=np.array([summand for each in by_age for summand in each], SUMMAND),
            spans=np.cumsum([0, *map(len, by_age)]),
            densities=np.zeros(0),
            sums=np.zeros(0),
            alive=aligned_zeros(WIDE),
        )
        self._blocks = Blocks(self._template, self._histories)

    def _counted(self, age: int) -> Iterator[tuple[str, Place, Scope]]:
        """Each variable that has a distribution to learn at this age, linked ones apart, with the nodes to count."""
        for name, variable in self._template.model.variables.items():
            if variable.role is Role.LINKED:
                continue
            own = variable_of(name) if name in self._network.twins else name
            place = (own, min(age, len(variable.distributions) - 1))
            distribution = variable.distribution_at(age)
            if distribution and place in self._sums_at and (name in self._names or variable.role is Role.HIDDEN):
                yield name, place, (*distribution.axes, Node(name)) if variable.discrete else distribution.axes

    def _queries_at(self, age: int) -> list[Scope]:
        counted = [scope for _, _, scope in self._counted(age) if scope]
        return list(dict.fromkeys([*counted, *self._regressions.queries(age)]))

    def _results(self, age: int) -> dict[Scope, int]:
        """The address of each query."""
        queries = self._queries[age]
        addresses = result_addresses(self._layout, queries, self._template.sizes)
        return {(): ONE_CELL, **dict(zip(queries, addresses, strict=True))}

    def _plan_back(self, planner: Planner, age: int) -> Plan:
        moves = [scope for name, _, scope in self._counted(age) if name.endswith(MOVE)]
        return planner.expectations(self._names, self._queries[age], moves)

    def _summands_at(self, age: int) -> Iterator[tuple[int, ...]]:
        sizes = self._template.sizes
        posteriors = self._results(age)
        for name, place, scope in self._counted(age):
            yield (
                self._statistic(self._template.model.variables[name], place),
                posteriors[scope],
                cells(scope, sizes),
                EVIDENCE + self._columns.number[name],
                self._densities_at.get(place, 0),
                self._sums_at[place],
            )

    def _statistic(self, variable: Variable, place: Place) -> Statistic:
        """A sensor's missing reading is marginalised. Filling it in would come to the same, more slowly."""
        if variable.discrete:
            return Statistic.COUNTS_WHERE_READ if variable.role is Role.SENSOR else Statistic.COUNTS
        return Statistic.MOMENTS_AND_TAILS if "df" in self._network.unknowns[place].learned else Statistic.MOMENTS

    def _packed(self, distributions: Distributions) -> dict[Place, Floats]:
        """The densities, in the order of the network's stand-ins."""
        ordered = {
            place: distributions[place] for place in self._network.stand_ins if place not in self._network.linked
        }
        return {place: each.packed().ravel() for place, each in ordered.items() if isinstance(each, Density)}

    def _evidence_places(self) -> tuple[Records, Floats]:
        places = np.zeros(len(self._names), COLUMN)
        likelihoods = [np.zeros(0)]
        for place, name in zip(places, self._names, strict=True):
            column = self._columns.number[name]
            known = self._histories.likelihoods.get(variable_of(name), np.zeros(0))
            place["cell"] = EVIDENCE + column
            place["soft_cell"] = EVIDENCE + self._columns.soft_at[column]
            place["first_likelihood"] = sum(map(len, likelihoods))
            place["states"] = self._columns.states[column] if len(known) else 0
            likelihoods.append(known.ravel())
        return places, np.concatenate(likelihoods)

    def __call__(self, distributions: Distributions) -> Expected:
        template = copy.copy(self._template)
        template.model = template.network = self._network.model(distributions)
        statistics = self._statistics._replace(
            densities=np.concatenate([np.zeros(0), *self._packed(distributions).values()]), sums=np.zeros(self._sums)
        )
        lowering = Lowering(template, self._widest)
        total = self._blocks.add_all(
            Iteration(lowering, self._plans, statistics, self._regressions.bound(distributions))
        )
        return Expected(total, {place: self._part(statistics.sums, place) for place in distributions})

    def _part(self, sums: Floats, place: Place) -> Floats:
        shape = self._network.statistics_shape(place)
        return sums[self._sums_at[place] :][: math.prod(shape)].reshape(shape)


def _check_sums(count: int) -> None:
    if 8 * count > MOST_SUMS_BYTES:
        raise ModelError(
            f"Learning these weights needs {8 * count // limits.MIB:,} MiB, past the limit of "
            f"{MOST_SUMS_BYTES // limits.MIB:,}. Use fewer lags, smaller groups or fewer discrete parents."
        )


def _end_to_end(sizes: dict[Place, int]) -> tuple[dict[Place, int], int]:
    """Where each part starts, and the size of them all."""
    *starts, end = accumulate(sizes.values(), initial=0)
    return dict(zip(sizes, starts, strict=True)), end


def _compile(model: Model) -> Template:
    """This sectioning is exact, keeps each table in its own slice, and does not depend on the numbers."""
    try:
        return compile_template(model, Inference(sectioning="linkages"))
    except ModelError as error:
        cause = str(error).partition(" Use fewer")[0]
        raise ModelError(f"The model is too large to fit exactly. {cause} Use fewer states or fewer arcs.") from None
