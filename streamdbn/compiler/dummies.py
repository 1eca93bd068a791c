"""Xiang's Procedure 8: one dummy variable carries several temporal arcs that converge on one child.

The dummy's states are the classes of parent configurations that the child's table tells apart, so nothing is lost.
"""

import dataclasses
import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from streamdbn.arrays import Floats
from streamdbn.errors import ModelError
from streamdbn.model import Model, Node, Role, Table, Variable

SUFFIX = "@dummy"


class Dummy(NamedTuple):
    child: str
    parents: tuple[str, ...]
    classes: tuple[int, ...]  # the dummy's state for each configuration of the parents, the first parent outermost


def _converging(variable: Variable) -> tuple[str, ...]:
    distribution = variable.distributions[-1] if variable.distributions else None
    return tuple(sorted(p.name for p in distribution.axes if p.lag == 1)) if isinstance(distribution, Table) else ()


def _by_configuration(variable: Variable) -> tuple[Floats, tuple[Node, ...]]:
    """The steady table with the converging parents as one first axis, and the parents that remain."""
    distribution = variable.distributions[-1]
    assert isinstance(distribution, Table)
    axes = [distribution.axes.index(Node(name, 1)) for name in _converging(variable)]
    table = np.moveaxis(distribution.probabilities, axes, range(len(axes)))
    return table.reshape(-1, *table.shape[len(axes) :]), tuple(p for p in distribution.axes if p.lag != 1)


def useful_dummies(model: Model) -> list[Dummy]:
    """The dummies that have fewer states than their parents have configurations."""
    dummies = []
    for name, variable in sorted(model.variables.items()):
        if len(parents := _converging(variable)) > 1:
            seen: dict[bytes, int] = {}
            classes = tuple(seen.setdefault(part.tobytes(), len(seen)) for part in _by_configuration(variable)[0])
            if len(seen) < len(classes):
                dummies.append(Dummy(name, parents, classes))
    return dummies


def with_dummies(model: Model, dummies: Iterable[Dummy]) -> Model:
    """The same distribution over the model's variables, with the dummies added."""
    variables = dict(model.variables)
    for dummy in dummies:
        child = model.variable(dummy.child, ModelError)
        name = dummy.child + SUFFIX
        count = max(dummy.classes) + 1
        narrowed = Table((Node(name, 1), *_by_configuration(child)[1]), _by_class(model, child, dummy))
        shape = [len(model.variables[parent].states) for parent in dummy.parents]
        indicator = np.equal.outer(dummy.classes, range(count)).astype(float).reshape(*shape, count)
        variables[dummy.child] = dataclasses.replace(child, distributions=(*child.distributions[:-1], narrowed))
        variables[name] = Variable(
            name, Role.HIDDEN, tuple(map(str, range(count))), (Table(tuple(map(Node, dummy.parents)), indicator),)
        )
    return Model(model.name, variables)


def _by_class(model: Model, child: Variable, dummy: Dummy) -> Floats:
    """Stored classes may date from other numbers, so they are checked against the table."""
    if _converging(child) == dummy.parents and len(dummy.classes) == math.prod(
        len(model.variables[parent].states) for parent in dummy.parents
    ):
        table, _ = _by_configuration(child)
        narrowed: Floats = table[np.unique(dummy.classes, return_index=True)[1]]
        if np.array_equal(narrowed[list(dummy.classes)], table):
            return narrowed
    raise ModelError(f"the table of {child.name} now tells apart earlier states that its dummy variable merged")
