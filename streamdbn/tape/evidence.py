"""The columns of an evidence row, and the rule that says whether a reading is usable, missing or bad."""

import math
from typing import NamedTuple

import numpy as np

from streamdbn import limits
from streamdbn.arrays import Floats, Ints
from streamdbn.model import Model, Role, Variable
from streamdbn.native.jit import shared

_NOTHING = (math.inf, -math.inf)  # the valid range of a variable that takes another's readings
_LINKED = (Role.LINKED, Role.COVARIATE)


class Rules(NamedTuple):
    valid: Floats  # [variables, (low, high)]: missing outside
    usable: Floats  # [variables, (low, high)]: bad outside
    states: Ints  # 0 for a continuous variable
    sentinels: Floats  # [variables, the most that any has], padded with NaN


class Columns:
    """One column for each variable, in the model's order, then one for each state of each discrete variable."""

    def __init__(self, model: Model) -> None:
        self.variables = list(model.variables.values())
        self.number = {name: column for column, name in enumerate(model.variables)}
        self.states = np.array([len(variable.states) for variable in self.variables], np.int64)
        self.soft_at = len(self.states) + self.states.cumsum() - self.states
        self.width = len(self.states) + int(self.states.sum())
        self.regimes = model.regimes
        self.covariates = model.covariates
        self.renewals = {v.renews: column for column, v in enumerate(self.variables) if v.renews}  # by component
        self.features = {name: v.feature for name, v in sorted(model.variables.items()) if v.feature}
        self.sources = np.array([self.number[variable.source] for variable in self.variables], np.int64)
        self.rules = Rules(
            np.array([v.valid if v.source == v.name else _NOTHING for v in self.variables], float),
            np.array([_usable_range(variable) for variable in self.variables], float),
            self.states,
            _sentinels(self.variables),
        )

    def why_bad(self, column: int, value: float) -> str:
        """The message for a value that `screen` found bad."""
        variable = self.variables[column]
        if variable.discrete:
            return (
                f"{variable.name} = {value:g} is not the index of a state. Use 0 to {len(variable.states) - 1}, or "
                "NaN if missing."
            )
        if math.isinf(value):
            return f"{variable.name} is infinite. Send a finite number, or null if there is no reading."
        low, high = self.rules.usable[column]
        if variable.role in _LINKED:
            return (
                f"{variable.name} = {value:g} is past the limits of {low:g} and {high:g}. If it marks a faulty "
                "reading, give the variable `valid` or `missing` in the model."
            )
        return (
            f"{variable.name} = {value:g} is too far from every state's mean for an exact likelihood (the limits are "
            f"{low:.3g} and {high:.3g}). If it marks a faulty reading, give the variable `valid` or `missing` in "
            "the model."
        )


def _usable_range(variable: Variable) -> tuple[float, float]:
    if variable.discrete:
        return 0, len(variable.states) - 1
    return (-limits.FEATURE_READING, limits.FEATURE_READING) if variable.feature else likelihood_range(variable)


def likelihood_range(variable: Variable) -> tuple[float, float]:
    """The values whose likelihood is exact at every age."""
    if variable.role in _LINKED:
        return -limits.LINKED_READING, limits.LINKED_READING
    lows, highs = zip(*(density.likelihood_range() for density in variable.densities), strict=True)
    return max(lows), min(highs)


def _sentinels(variables: list[Variable]) -> Floats:
    """Each sentinel also as it looks after passing through a float32."""
    with np.errstate(over="ignore"):
        lists = [sorted({*v.missing, *np.array(v.missing, np.float32).tolist()}) for v in variables]
    longest = max(map(len, lists))
    return np.array([values + [np.nan] * (longest - len(values)) for values in lists], float)


@shared
def plain_range(rules: Rules, column: int) -> tuple[float, float]:
    """A range within which `screen` passes every value. It is empty unless the column has a simple rule."""
    if rules.states[column] or (rules.sentinels.shape[1] and not math.isnan(rules.sentinels[column, 0])):
        return _NOTHING
    return max(rules.valid[column, 0], rules.usable[column, 0]), min(rules.valid[column, 1], rules.usable[column, 1])


@shared
def screen(rules: Rules, column: int, value: float) -> float:
    """The value if it is usable, NaN if it is missing, and infinity if it is bad."""
    if math.isinf(value):
        return math.inf
    if not rules.valid[column, 0] <= value <= rules.valid[column, 1]:
        return math.nan
    for k in range(rules.sentinels.shape[1]):
        if value == rules.sentinels[column, k]:
            return math.nan
    if not rules.usable[column, 0] <= value <= rules.usable[column, 1]:
        return math.inf
    if rules.states[column] and value != int(value):
        return math.inf
    return value
