"""Writes the model of a plant, with rough numbers for `fit` to start from.

Each component is a chain of stages, from `ok` through equal steps of wear to `failed`. A sensor reads its level, plus
its conditions times their weights, plus the machine's own offset, plus what the stage of each part that it shows adds.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, NamedTuple

import networkx as nx
import numpy as np

from streamdbn.arrays import Floats
from streamdbn.errors import listed
from streamdbn.learning.history.histories import Histories
from streamdbn.learning.select.components_factors import Factor
from streamdbn.learning.select.components_signs import Response, Signs, means_by, spread_of
from streamdbn.learning.select.names import unused_name
from streamdbn.model.components import regime_of
from streamdbn.model.distributions.base import rounded
from streamdbn.model.distributions.parameters import compact
from streamdbn.model.formats.conversion import Entry

FAILED = "failed"
_MOST_STAGES = 12
_FEWEST_STAGES = 4
_MOST_IN_SENSOR = 3  # components
_MOST_IN_GROUP = 6  # components that shared sensors tie together
_MOST_SENSOR_CELLS = 350
_MOST_GROUP_CELLS = 2000
_LONGEST_MOVE = 3  # stages in one slice, once wear has begun
_RARE_MOVE = 0.02  # how much less likely than a step of one stage any other move starts out
_LEAST_OFFSET = 0.15  # scales: machines that differ by less share one level
_FEWEST_MACHINES = 5  # that say how much machines differ
_DF = 8.0


class Mode(NamedTuple):
    """A state of the machine that records report."""

    name: str
    states: tuple[str, ...]
    default: int


@dataclass(frozen=True)
class Design:
    """What is decided once, on all the machines."""

    chains: dict[str, str]  # each component's variable
    taken: Collection[str]  # the names of the columns
    mode: Mode | None = None
    paces: Mapping[str, tuple[Factor, ...]] = field(default_factory=dict)  # what each component's wear depends on
    levels: Mapping[str, Factor] = field(default_factory=dict)  # what each sensor's offset depends on

    @property
    def factors(self) -> list[Factor]:
        used = [*(factor for each in self.paces.values() for factor in each), *self.levels.values()]
        return list({factor.name: factor for factor in used}.values())


def affordable(signs: Signs) -> Signs:
    """Parts that share sensors are filtered jointly. Where too many would be, the faintest signs are left out."""
    links = [
        (abs(size) / response.scale.max(), sensor, component)
        for sensor, response in signs.responses.items()
        for component, size in response.wear.items()
    ]
    groups: Any = nx.utils.UnionFind()
    kept: dict[str, dict[str, float]] = {sensor: {} for sensor in signs.responses}
    for _, sensor, component in sorted(links, reverse=True):
        roots = {groups[each] for each in [component, *kept[sensor]]}
        joined = [each for each in signs.wear_slices if groups[each] in roots]
        if len(kept[sensor]) < _MOST_IN_SENSOR and len(joined) <= _MOST_IN_GROUP:
            kept[sensor][component] = signs.responses[sensor].wear[component]
            groups.union(*roots)
    responses = {sensor: response._replace(wear=kept[sensor]) for sensor, response in signs.responses.items()}
    showing = {component for each in kept.values() for component in each}
    wear_slices = {component: slices for component, slices in signs.wear_slices.items() if component in showing}
    return replace(signs, responses=responses, wear_slices=wear_slices)


class ModelWriter:
    """Owns the number of stages of each component, and writes each variable's entry with its comment."""

    def __init__(self, design: Design, signs: Signs, histories: Histories) -> None:
        self._design = design
        self._signs = signs
        self._histories = histories
        self._stages = {component: self._stage_count(component) for component in design.chains}
        self.comments: dict[str, str] = {}

    def document(self, sensors: Collection[str]) -> dict[str, Any]:
        design = self._design
        variables: dict[str, Entry] = {}
        used = {name for sensor in sensors for name in self._signs.responses[sensor].weights}
        for name, usual in self._signs.conditions.items():
            if name in used:
                variables[name] = {"covariate": {"default": _written(usual)}}
                self.comments[name] = "An operating condition. It keeps its value until the next is reported."
        if mode := design.mode:
            variables[mode.name] = {"states": list(mode.states), "regime": {"default": mode.states[mode.default]}}
        for factor in design.factors:
            variables[factor.name] = factor.entry(self._histories)
            self.comments[factor.name] = factor.comment
        for component, name in design.chains.items():
            variables[name] = self._chain(component)
        for sensor in sensors:
            variables |= self._sensor(sensor, self._signs.responses[sensor])
        components = {component: [name] for component, name in design.chains.items()}
        return {"name": "plant", "components": components, "variables": variables}

    def _stage_count(self, component: str) -> int:
        if component not in self._signs.wear_slices:
            return _FEWEST_STAGES
        shown = [list(response.wear) for response in self._signs.responses.values() if response.wear]
        ties = nx.compose_all(map(nx.path_graph, shown))
        most = min(
            _MOST_STAGES,
            2 + self._signs.wear_slices[component] / 2,
            _MOST_SENSOR_CELLS ** (1 / max(len(each) for each in shown if component in each)),
            _MOST_GROUP_CELLS ** (1 / len(nx.node_connected_component(ties, component))),
        )
        return max(int(most), _FEWEST_STAGES)

    def _chain(self, component: str) -> Entry:
        name = self._design.chains[component]
        stages = self._stages[component]
        table = self._transitions(component)
        stays = 1 / (1 - table.diagonal()[:-1])
        first_seen = np.r_[stays / stays.sum(), 0]
        factors = self._design.paces.get(component, ())
        shape = [len(factor.states) for factor in factors]
        sensors = self._signs.sensors_of(component)
        signs = f"It shows in {listed(sensors)}." if sensors else "No sensor shows it, so it goes by age alone."
        self.comments[name] = f"The stage of wear of the {component}. {signs} A new one starts as ok."
        return {
            "states": ["ok", {"worn": stages - 2}, FAILED],
            "parents": [*(factor.name for factor in factors), f"{name}@t-1"],
            "table": np.broadcast_to(table, [*shape, stages, stages]).tolist(),
            "fitted": True,
            "initial": {
                "parents": [regime_of(component)],
                "table": [first_seen.tolist(), np.eye(stages)[0].tolist()],
                "fitted": True,
            },
        }

    def _transitions(self, component: str) -> Floats:
        """Wear can begin at any stage, and a part can fail from any, but only rarely at first."""
        stages = self._stages[component]
        rows = len(self._histories.numbers)
        failures = max(int(self._histories.failures[component].sum()), 0.5)
        wear_slices = self._signs.wear_slices.get(component, rows / failures)
        step = min((stages - 1) / wear_slices, 0.7)
        onset = min(failures / max(rows - failures * wear_slices, 1), step)
        moves = np.subtract.outer(np.arange(stages), np.arange(stages)).T
        allowed = (moves > 0) & (moves <= _LONGEST_MOVE)
        allowed[0, 1:] = True
        allowed[:-1, -1] = True
        table = np.where(moves == 1, 1.0, _RARE_MOVE * allowed)
        table[:-1] /= table[:-1].sum(axis=1, keepdims=True)
        table *= np.r_[onset, np.full(stages - 1, step)][:, None]
        transitions: Floats = table + np.diag(1 - table.sum(axis=1))
        if component not in self._signs.wear_slices:
            # No reading would ever say that it has not failed yet, so that chance must not build up.
            transitions[-1] = np.eye(stages)[-2]
        return transitions

    def _sensor(self, name: str, response: Response) -> dict[str, Entry]:
        """With its offset first, if it has one."""
        mode = self._design.mode
        shape = [len(response.level), *(self._stages[component] for component in response.wear)]

        def by_mode(values: Floats) -> Floats:
            return np.broadcast_to(values.reshape(-1, *[1] * len(response.wear)), shape)

        def nested(values: Floats) -> Any:
            return compact(rounded(values if mode else values[0, ...]))

        steps = [size * _shares_of_wear(self._stages[component]) for component, size in response.wear.items()]
        running = by_mode(response.running.astype(float))
        mean = by_mode(response.level) + running * reduce(np.add.outer, steps, np.zeros(()))
        weights = {condition: nested(by_mode(weight)) for condition, weight in response.weights.items()}
        # Fitting would give each cell its own number, and few slices have two worn parts, or one in a rare mode.
        shared = [] if mode else ["scale", *(f"weights.{condition}" for condition in weights)]
        fitted = [*shared, "df", *["mean"] * (len(response.wear) + bool(mode) <= 1)]
        entries = {}
        if response.wear or _differ(response):
            offset = unused_name(f"{name}_offset", self._design.taken)
            entries[offset] = self._offset(name, response)
            weights[offset] = nested(running)
            self.comments[offset] = f"How much higher than the fleet's this machine's {name} reads."
        axes = [*([mode.name] if mode else []), *(self._design.chains[component] for component in response.wear)]
        density = {"mean": nested(mean), "scale": nested(by_mode(response.scale)), "df": _DF}
        entries[name] = {
            "parents": [*axes, *weights],
            "student_t": density | ({"weights": weights} if weights else {}),
            "fitted": fitted,
            "shared": shared if response.wear else [],
        }
        self.comments[name] = _described(response)
        return entries

    def _offset(self, sensor: str, response: Response) -> Entry:
        scale = float(response.scale.max())
        offsets = response.offsets
        entry: Entry = {"static": True, "fitted": True}
        if response.wear:
            entry["pooled"] = True
        mean: Any = 0.0
        if factor := self._design.levels.get(sensor):
            states = np.nan_to_num(factor.by_history(self._histories)).astype(int)
            means = np.nan_to_num(means_by(states, offsets, len(factor.states)))
            offsets = offsets - means[states]
            mean = means.tolist()
            entry |= {"parents": [factor.name], "shared": ["sd"]}
        least = scale * (_LEAST_OFFSET if len(offsets) >= _FEWEST_MACHINES else 1)
        entry["gaussian"] = {"mean": mean, "sd": _written(max(spread_of(offsets), least))}
        if len(offsets) < _FEWEST_MACHINES:
            entry["fitted"] = ["mean"]
        return entry


def _differ(response: Response) -> bool:
    return spread_of(response.offsets) > _LEAST_OFFSET * float(response.scale.max())


def _shares_of_wear(stages: int) -> Floats:
    """The last stage before failure is the one in which the jump was measured."""
    return np.arange(stages) / (stages - 2)


def _written(number: float) -> float:
    return float(rounded(np.array(number)))


def _described(response: Response) -> str:
    moves = [
        f"{'rises' if size > 0 else 'falls'} by about {abs(size):.3g} as the {component} wears out"
        for component, size in response.wear.items()
    ]
    return f"It {', and '.join(moves)}." if moves else "It shows no component's wear."
