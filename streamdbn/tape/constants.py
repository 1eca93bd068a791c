"""Binds a model's numbers to a plan, and works out the terms that no evidence touches."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamdbn.arrays import Floats
from streamdbn.compiler.junction_tree import Scope
from streamdbn.compiler.terms import ConditionalTable, Contraction, Readings, Scalar, Term, in_order
from streamdbn.model import Density, Model, Table
from streamdbn.native.extended import NEARLY_ZERO, ZERO

_log_gamma = np.vectorize(math.lgamma, otypes=[float])


def spread(array: Floats, scope: Sequence[object], onto: Sequence[object]) -> Floats:
    """An array over `scope` with its axes in the order of `onto`, and of length 1 for the nodes that it lacks."""
    ordered = array.transpose([scope.index(node) for node in onto if node in scope])
    return ordered.reshape([array.shape[scope.index(node)] if node in scope else 1 for node in onto])


class Extended(NamedTuple):
    mantissa: Floats
    exponent: Floats

    @classmethod
    def of(cls, values: Floats, scale: Floats | float = 0.0) -> "Extended":
        fraction, exponent = np.frexp(values)
        zero = (fraction == 0) | (np.asarray(scale) < NEARLY_ZERO)
        return cls(np.where(zero, 1.0, 2 * fraction), np.where(zero, ZERO, scale + (exponent - 1)))


class Constants:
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
            law = self._variables[term.variable].law_at(term.age)
            assert isinstance(law, Table)
            return Extended.of(law.probabilities)
        assert isinstance(term, Contraction)
        onto: Scope = term.scope + term.eliminated
        mantissa, exponent = np.ones(()), np.zeros(())
        for operand in term.operands:
            mantissa = mantissa * spread(self._values[operand].mantissa, operand.scope, onto)
            exponent = exponent + spread(self._values[operand].exponent, operand.scope, onto)
        axes = tuple(range(len(term.scope), len(onto)))
        top = exponent.max(axis=axes, keepdims=True)
        aligned = np.ldexp(mantissa, np.maximum(exponent - top, -1000).astype(np.int32))
        total = aligned.max(axis=axes) if term.maximise else aligned.sum(axis=axes)
        return Extended.of(total, top.reshape(np.shape(total)))

    def densities(self, term: Readings) -> Floats:
        """[*parent states, sensors, (mean, inverse, offset, power)]. With d = (reading - mean) * inverse, log2 of a
        Gaussian density is offset - d**2, and that of a Student-t one is offset + power * log2(1 + d**2)."""
        return np.stack([self._density(name, term) for name in term.sensors], axis=-2)

    def _density(self, name: str, term: Readings) -> Floats:
        law = self._variables[name].law_at(term.age)
        assert isinstance(law, Density)
        if law.df is None:
            inverse = math.sqrt(0.5 / math.log(2)) / law.scale
            offset, power = -np.log2(law.scale * math.sqrt(2 * math.pi)), np.zeros_like(law.scale)
        else:
            inverse, power = 1 / (law.scale * np.sqrt(law.df)), -(law.df + 1) / 2
            gammas = (_log_gamma((law.df + 1) / 2) - _log_gamma(law.df / 2)) / math.log(2)
            offset = gammas - np.log2(law.scale * np.sqrt(law.df * math.pi))
        parameters = np.stack([law.mean, inverse, offset, power], axis=-1)
        return spread(parameters, (*law.parents, None), (*term.scope, None))
