"""Binds a model's numbers to a plan, and works out the terms that no evidence touches."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamdbn.arrays import Floats
from streamdbn.compiler.junction_tree import Scope
from streamdbn.compiler.terms import ConditionalTable, Contraction, Readings, Scalar, Term, in_order
from streamdbn.model import Distribution, Model, Table
from streamdbn.native.extended import NEARLY_ZERO, ZERO


def spread(array: Floats, scope: Sequence[object], onto: Sequence[object]) -> Floats:
    """An array over `scope` with its axes in the order of `onto`, and of length 1 for the nodes that it lacks."""
    ordered = array.transpose([scope.index(node) for node in onto if node in scope])
    return ordered.reshape([array.shape[scope.index(node)] if node in scope else 1 for node in onto])


def packed_over(distribution: Distribution, scope: Scope) -> Floats:
    """Its packed numbers, with its axes in the order of `scope`."""
    return spread(distribution.packed(), (*distribution.axes, None), (*scope, None))


class Extended(NamedTuple):
    """An array of numbers of extended range."""

    mantissa: Floats
    exponent: Floats

    @classmethod
    def of(cls, values: Floats, scale: Floats | float = 0.0) -> "Extended":
        fraction, exponent = np.frexp(values)
        zero = (fraction == 0) | (np.asarray(scale) < NEARLY_ZERO)
        return cls(np.where(zero, 1.0, 2 * fraction), np.where(zero, ZERO, scale + (exponent - 1)))


class Constants:
    """The value of each constant term, worked out once."""

    def __init__(self, network: Model) -> None:
        self._variables = network.variables
        self._values: dict[Term, Extended] = {}

    def value(self, term: Term) -> Extended:
        for needed in in_order([term], self._values):
            self._values[needed] = self._work_out(needed)
        return self._values[term]

    def _work_out(self, term: Term) -> Extended:
        if isinstance(term, Scalar):
            return Extended.of(np.array(term.value))
        if isinstance(term, ConditionalTable):
            distribution = self._variables[term.variable].distribution_at(term.age)
            assert isinstance(distribution, Table)
            return Extended.of(distribution.probabilities)
        assert isinstance(term, Contraction)
        onto: Scope = term.scope + term.eliminated
        mantissa = np.ones(())
        exponent = np.zeros(())
        for operand in term.operands:
            mantissa = mantissa * spread(self._values[operand].mantissa, operand.scope, onto)
            exponent = exponent + spread(self._values[operand].exponent, operand.scope, onto)
        axes = tuple(range(len(term.scope), len(onto)))
        top = exponent.max(axis=axes, keepdims=True)
        aligned = np.ldexp(mantissa, np.maximum(exponent - top, -1000).astype(np.int32))
        total = aligned.max(axis=axes) if term.maximise else aligned.sum(axis=axes)
        return Extended.of(total, top.reshape(np.shape(total)))

    def densities(self, term: Readings) -> Floats:
        """[*states of the axes, sensors, the floats of a packed density]"""
        densities = [self._variables[name].distribution_at(term.age) for name in term.sensors]
        return np.stack([packed_over(density, term.scope) for density in densities if density], axis=-2)
