"""What every family of distribution provides."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from streamdbn.arrays import Floats
from streamdbn.model.formats.conversion import Entry
from streamdbn.model.nodes import Node

DIGITS = 7  # that a learned number is written with

Cells = tuple[NDArray[np.intp], ...]  # for each axis, its state in each draw


@dataclass(frozen=True, eq=False)
class Distribution(ABC):
    """P(variable | parents) at one age. A family owns its numbers: how they are read, written, drawn from, packed for
    compiled code, and learned.

    `axes` are the discrete parents. Every array of numbers starts with one axis for each, in that order, and they alone
    enter the junction tree. Use `parents` where the arcs of the graph are meant.
    """

    axes: tuple[Node, ...]

    @property
    def inputs(self) -> tuple[Node, ...]:
        """The continuous parents."""
        return ()

    @property
    def parents(self) -> tuple[Node, ...]:
        """Every arc into the variable."""
        return self.axes + self.inputs

    @property
    @abstractmethod
    def numbers(self) -> tuple[Floats, ...]:
        """All its parameters, in the order in which the model's fingerprint takes them."""

    @abstractmethod
    def written(self, given: Self, states: tuple[str, ...]) -> Entry:
        """Its keys in a model file. Numbers that it shares with `given` are the user's, and are not rounded."""

    @abstractmethod
    def draw(self, cells: Cells, count: int, random: np.random.Generator) -> Floats:
        """[count]: indices of states, or readings as they would be if every input were 0."""

    @abstractmethod
    def packed(self) -> Floats:
        """[*axes, floats]: what compiled code needs for a reading's likelihood, given each state of the axes."""

    @abstractmethod
    def entropy(self) -> Floats:
        """[*axes]: minus the log likelihood of a reading, on average, in nats."""

    @property
    @abstractmethod
    def statistics_shape(self) -> tuple[int, ...]:
        """The shape of its sufficient statistics."""

    def first_guess(self, prior: Any) -> Self:
        """Where EM starts, if this is the stand-in."""
        return self

    @abstractmethod
    def maximised(self, statistics: Floats, prior: Any) -> Self:
        """The M-step, from statistics that were gathered under this distribution. It never lowers the posterior."""

    @abstractmethod
    def log_prior(self, prior: Any) -> float:
        """Up to a constant."""


def to_places(numbers: Floats, decimals: int) -> Floats:
    """Python rounds to the nearest short decimal, where numpy may miss it by a bit."""
    return np.array([round(float(number), decimals) for number in numbers.flat]).reshape(numbers.shape)


def rounded(numbers: Floats) -> Floats:
    return np.array([float(f"{number:.{DIGITS}g}") for number in numbers.flat]).reshape(numbers.shape)
