"""A validated dynamic Bayesian network. An entity's age is the number of slices since its history began."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import networkx as nx
import numpy as np

from streamdbn.arrays import Floats
from streamdbn.errors import StreamDBNError, shown, suggest


class Node(NamedTuple):
    """A variable `lag` slices before the present one. A static variable's lag is always 0."""

    name: str
    lag: int = 0

    def __str__(self) -> str:
        return f"{self.name}@t{-self.lag:+d}" if self.lag else self.name


@dataclass(frozen=True, eq=False)
class Table:
    """P(variable | parents): one axis for each parent, then one for the variable."""

    parents: tuple[Node, ...]
    probabilities: Floats


@dataclass(frozen=True, eq=False)
class Density:
    """A sensor's density, with one axis for each parent. Gaussian where `df` is None, and Student-t otherwise."""

    parents: tuple[Node, ...]
    mean: Floats
    scale: Floats
    df: Floats | None


Law = Table | Density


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


@dataclass(frozen=True, eq=False)
class Variable:
    """`laws[i]` holds at age i, and the last one from then on. A regime has none."""

    name: str
    states: tuple[str, ...]
    laws: tuple[Law, ...]
    static: bool = False
    regime: Regime | None = None
    valid: tuple[float, float] = (-np.inf, np.inf)
    missing: tuple[float, ...] = ()
    feature: Feature | None = None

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
        """Whether a record can set it."""
        return not self.scheduled and self.source == self.name

    def law_at(self, age: int) -> Law | None:
        """None where nothing is drawn at this age: for a regime, and for a static variable after the first slice."""
        if not self.laws or (self.static and age > 0):
            return None
        return self.laws[min(age, len(self.laws) - 1)]


@dataclass(frozen=True, eq=False)
class Model:
    name: str
    variables: Mapping[str, Variable]

    @cached_property
    def steady_age(self) -> int:
        """The age from which every slice is like the one before."""
        return max(1, *(len(variable.laws) - 1 for variable in self.variables.values()))

    @cached_property
    def parents(self) -> frozenset[str]:
        """The variables that have children."""
        return frozenset(p.name for v in self.variables.values() for law in v.laws for p in law.parents)

    @cached_property
    def regimes(self) -> tuple[str, ...]:
        """In the order in which a belief holds their states."""
        return tuple(sorted(name for name, variable in self.variables.items() if variable.regime))

    @cached_property
    def sensors(self) -> tuple[str, ...]:
        """The variables that records usually carry: those with no children, and reported regimes."""
        return tuple(
            name
            for name, v in self.variables.items()
            if v.reported and (v.regime is not None or name not in self.parents)
        )

    @cached_property
    def hidden(self) -> tuple[str, ...]:
        """The discrete variables that have children, regimes apart."""
        return tuple(name for name, v in self.variables.items() if name in self.parents and v.regime is None)

    @cached_property
    def label(self) -> str:
        """The name and a fingerprint of everything that affects a posterior."""
        digest = hashlib.sha256()
        for name, v in sorted(self.variables.items()):
            digest.update(repr((name, v.states, v.static, v.regime, v.valid, v.missing)).encode())
            digest.update(repr(v.feature).encode() + b"trim" * v.feature.trim if v.feature else b"")
            for law in v.laws:
                digest.update(repr(law.parents).encode())
                for numbers in (law.probabilities,) if isinstance(law, Table) else (law.mean, law.scale, law.df):
                    digest.update(b"" if numbers is None else numbers.astype("<f8").tobytes())
        return f"{self.name}@{digest.hexdigest()[:8]}"

    def slice_graph(self, age: int) -> "nx.DiGraph[str]":
        """The arcs within the slice of this age."""
        graph: nx.DiGraph[str] = nx.DiGraph()
        graph.add_nodes_from(self.variables)
        for name, variable in self.variables.items():
            if law := variable.law_at(age):
                graph.add_edges_from((parent.name, name) for parent in law.parents if parent.lag == 0)
        return graph

    def variable(self, name: str, error: type[StreamDBNError]) -> Variable:
        if name not in self.variables:
            raise error(f"The model has no variable {shown(name)}. {suggest(str(name), self.variables)}")
        return self.variables[name]

    def published(self, names: Iterable[str] | None, error: type[StreamDBNError]) -> tuple[str, ...]:
        """`names` checked and without repeats, or the default choice of variables to publish."""
        if names is None:
            return self.hidden or tuple(name for name, v in self.variables.items() if v.discrete)
        chosen = (names,) if isinstance(names, str) else tuple(dict.fromkeys(names))
        for name in chosen:
            if not self.variable(name, error).discrete:
                raise error(f"{name!r} is continuous, so it has no posterior over states. Ask for one of its parents.")
        return chosen
