"""A validated dynamic Bayesian network. An entity's age is the number of slices since its history began."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

import networkx as nx
import numpy as np

from streamdbn.errors import StreamDBNError, shown, suggest
from streamdbn.model.blocks import Block, find_blocks
from streamdbn.model.distributions import Density, Distribution


class Role(Enum):
    """What a variable is for. It is settled when the model is read, and a network derived from the model keeps it."""

    HIDDEN = auto()  # it is discrete and has children, and one value in a slice however many records report it
    SENSOR = auto()  # it has no children, and each reading is a fresh draw given its parents
    ATTRIBUTE = auto()  # it has no children and is static: one fact about an entity, which records may report
    REGIME = auto()  # an input, which has no distribution and is always known
    COVARIATE = auto()  # the same, but a number
    LINKED = auto()  # a number that is static, or has a continuous parent or child; it has one value in a slice


class Period(NamedTuple):
    """A stretch of the week in which a regime has one state, in seconds from Monday 00:00."""

    start: int
    end: int
    state: int


@dataclass(frozen=True)
class Regime:
    """An input that is always known. The clock supplies it if there is a schedule; otherwise records do."""

    default: int
    schedule: tuple[Period, ...] = ()


@dataclass(frozen=True)
class Feature:
    """`source`'s reading, less a baseline or the reading before, then averaged. A count of 0 leaves that step out."""

    source: str
    baseline: int
    change: bool
    average: int
    trim: bool = field(default=False, repr=False)  # the baseline leaves out its highest and lowest reading
    scale: bool = field(default=False, repr=False)  # divide by the standard deviation of the baseline's readings


@dataclass(frozen=True, eq=False)
class Variable:
    """`distributions[i]` holds at age i, and the last one from then on. A regime or a covariate has none."""

    name: str
    role: Role
    states: tuple[str, ...]
    distributions: tuple[Distribution, ...]
    static: bool = False
    regime: Regime | None = None
    valid: tuple[float, float] = (-np.inf, np.inf)
    missing: tuple[float, ...] = ()
    feature: Feature | None = None
    covariate: float | None = None  # its default
    latent: bool = False  # it is linked, and records do not usually carry it; no posterior depends on this
    pooled: bool = False  # it is a static number, of which a belief keeps one Gaussian for all the changing states
    component: str | None = None  # that it belongs to
    static_in_part: bool = False  # it keeps one value until its component is renewed
    renews: str | None = None  # a component, if this is the regime that is true in just the slices of its resets

    @property
    def discrete(self) -> bool:
        return bool(self.states)

    @property
    def scheduled(self) -> bool:
        return self.regime is not None and bool(self.regime.schedule)

    @property
    def source(self) -> str:
        """The variable whose readings are evidence on this one."""
        return self.feature.source if self.feature else self.name

    @property
    def reported(self) -> bool:
        """Whether a field of a record can set it."""
        if self.renews or (self.static_in_part and not self.discrete):
            return False
        return not self.scheduled and self.source == self.name

    @property
    def densities(self) -> tuple[Density, ...]:
        """The distributions of a continuous variable."""
        return tuple(each for each in self.distributions if isinstance(each, Density))

    def distribution_at(self, age: int) -> Distribution | None:
        """None where nothing is drawn at this age: for an input, and for a static variable after the first slice."""
        if not self.distributions or (self.static and age > 0):
            return None
        return self.distributions[min(age, len(self.distributions) - 1)]


@dataclass(frozen=True, eq=False)
class Model:
    """The variables, in the order of the model file, and what follows from them all."""

    name: str
    variables: Mapping[str, Variable]
    as_written: "Model | None" = None  # if its components' variables have been given their regimes as parents

    @cached_property
    def components(self) -> dict[str, tuple[str, ...]]:
        """The variables of each."""
        members: dict[str, list[str]] = {v.renews: [] for v in self.variables.values() if v.renews}
        for name, variable in self.variables.items():
            if variable.component:
                members.setdefault(variable.component, []).append(name)
        return {component: tuple(names) for component, names in members.items()}

    def component_of(self, name: str) -> str | None:
        return self.variables[name].component

    @cached_property
    def steady_age(self) -> int:
        """The age from which every slice is like the one before."""
        return max(1, *(len(variable.distributions) - 1 for variable in self.variables.values()))

    @cached_property
    def regimes(self) -> tuple[str, ...]:
        """In the order in which a belief holds their states."""
        return tuple(sorted(name for name, variable in self.variables.items() if variable.regime))

    @cached_property
    def covariates(self) -> tuple[str, ...]:
        return tuple(sorted(name for name, v in self.variables.items() if v.role is Role.COVARIATE))

    @cached_property
    def blocks(self) -> tuple[Block, ...]:
        linked = {name: v.distributions for name, v in self.variables.items() if v.role is Role.LINKED}
        return find_blocks(linked, {name for name in linked if self.variables[name].static})

    @cached_property
    def sensors(self) -> tuple[str, ...]:
        """The variables that records usually carry: all that they can set, except the hidden ones."""
        return tuple(
            name for name, v in self.variables.items() if v.reported and v.role is not Role.HIDDEN and not v.latent
        )

    @cached_property
    def hidden(self) -> tuple[str, ...]:
        """The discrete ones."""
        return tuple(name for name, v in self.variables.items() if v.role is Role.HIDDEN)

    @cached_property
    def label(self) -> str:
        """The name and a fingerprint of everything that affects a posterior."""
        digest = hashlib.sha256()
        for name, v in sorted(self.variables.items()):
            digest.update(repr((name, v.states, v.static, v.regime, v.valid, v.missing)).encode())
            # What a variable does not use adds nothing, so a new key leaves older models' fingerprints alone.
            if v.feature:
                digest.update(repr(v.feature).encode() + b"trim" * v.feature.trim + b"scale" * v.feature.scale)
            if v.pooled:
                digest.update(b"pooled")
            if v.component:
                digest.update(repr(v.component).encode())
            if v.covariate is not None:
                digest.update(repr(v.covariate).encode())
            for distribution in v.distributions:
                digest.update(repr(distribution.parents).encode())
                for numbers in distribution.numbers:
                    digest.update(numbers.astype("<f8").tobytes())
        return f"{self.name}@{digest.hexdigest()[:8]}"

    def slice_graph(self, age: int) -> "nx.DiGraph[str]":
        """The arcs within the slice of this age."""
        graph: nx.DiGraph[str] = nx.DiGraph()
        graph.add_nodes_from(self.variables)
        for name, variable in self.variables.items():
            if distribution := variable.distribution_at(age):
                graph.add_edges_from((parent.name, name) for parent in distribution.parents if parent.lag == 0)
        return graph

    def ancestors(self, name: str) -> list[str]:
        """The variable and all that it depends on, at any age or lag, in order of name."""
        found = [name]
        for each in found:
            parents = {p.name for distribution in self.variables[each].distributions for p in distribution.parents}
            found += sorted(parents.difference(found))
        return sorted(found)

    def variable(self, name: str, error: type[StreamDBNError]) -> Variable:
        if name not in self.variables:
            raise error(f"The model has no variable {shown(name)}. {suggest(str(name), self.variables)}")
        return self.variables[name]

    def published(
        self, names: Iterable[str] | None, error: type[StreamDBNError], *, continuous: bool = False
    ) -> tuple[str, ...]:
        """`names` checked and without repeats, or the default choice. They must be discrete, unless `continuous`."""
        if names is None:
            return self.hidden or tuple(name for name, v in self.variables.items() if v.discrete and not v.renews)
        chosen = (names,) if isinstance(names, str) else tuple(dict.fromkeys(names))
        for name in chosen:
            if not (self.variable(name, error).discrete or continuous):
                raise error(f"{name!r} is continuous, so it has no posterior over states. Ask for one of its parents.")
        return chosen
