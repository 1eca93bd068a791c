"""Reads and writes a density's `weights`: one key for each continuous parent, or for each group of them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from streamdbn import limits
from streamdbn.arrays import Floats
from streamdbn.errors import ModelError, shown, suggest
from streamdbn.model.distributions.parameters import Parameter, compact, is_shared
from streamdbn.model.nodes import Node
from streamdbn.model.parents import Parents, Term, read_node

_WEIGHT = Parameter("weights", -limits.PARAMETER, limits.PARAMETER, stand_in=0)


class Weights(NamedTuple):
    numbers: Floats  # [*axes, inputs]
    absent: frozenset[Node]  # the inputs whose weight is left to `fit`
    shared: frozenset[Node]  # those of them that get one weight for all states of the axes


def read_weights(given: Mapping[str, Any], parents: Parents, place: str) -> Weights:
    by_term = _by_term(given, parents, place)
    numbers = np.zeros([*(len(axis.states) for axis in parents.axes), len(parents.inputs)])
    absent = set()
    shared = set()
    column = 0
    for term in parents.terms:
        here = f"{place}.{term.written}"
        for node, nested in zip(term.inputs, _by_member(by_term.get(term.written), term, here), strict=True):
            if is_shared(nested):
                shared.add(node)
            elif nested is None:
                absent.add(node)
            else:
                numbers[..., column] = _WEIGHT.read(nested, parents.axes, here)
            column += 1
    return Weights(numbers, frozenset(absent | shared), frozenset(shared))


def _by_term(given: Mapping[str, Any], parents: Parents, place: str) -> dict[Node, Any]:
    known = {term.written for term in parents.terms}
    found = {}
    for key, nested in given.items():
        node = read_node(key, place)
        if node in parents.discrete:
            raise ModelError(f"{place}: {node} is discrete, so it has no weight. Give `mean` a number for each state.")
        if node not in known:
            others = f" {suggest(str(node), sorted(map(str, known)))}" if known else ""
            raise ModelError(f"{place}: {node} is not a parent. Add it to `parents`, or remove its weight.{others}")
        if node in found:
            raise ModelError(f"{place}: {node} has two weights. Keep one.")
        found[node] = nested
    return found


def _by_member(nested: Any, term: Term, place: str) -> list[Any]:
    if not term.is_group or nested is None or np.isscalar(nested):
        return [nested] * len(term.inputs)
    if isinstance(nested, Mapping) or len(nested) != len(term.inputs):
        raise ModelError(
            f"{place}: found {shown(nested)}, but here the group stands for {len(term.inputs)} parents. List one "
            "weight for each, in the group's order."
        )
    return list(nested)


def written_weights(numbers: Floats, terms: tuple[Term, ...]) -> dict[str, Any]:
    columns = (compact(column) for column in np.moveaxis(numbers, -1, 0))
    written = {}
    for term in terms:
        weights = [next(columns) for _ in term.inputs]
        if weights:
            written[str(term.written)] = weights if term.is_group else weights[0]
    return written
