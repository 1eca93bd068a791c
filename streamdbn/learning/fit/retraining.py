"""Where a fit starts when a model is already running, and whether stored beliefs can follow where it ends."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from streamdbn import limits
from streamdbn.errors import ModelError
from streamdbn.model import Density, Distribution, Model, Node, Table, Variable
from streamdbn.model.loading import build_outline
from streamdbn.model.marks import all_parts, numbers_of
from streamdbn.model.outline import Outline, Place
from streamdbn.model.renewals import with_renewals
from streamdbn.model.schema import LEARN
from streamdbn.model.unknowns import Unknown
from streamdbn.model.writing import completed
from streamdbn.tracking.stored.meanings import changed_states, record_meanings, traits_of


def with_distributions(model: Model, changed: Mapping[Place, Distribution]) -> Model:
    variables = {}
    for name, variable in model.variables.items():
        distributions = tuple(changed.get((name, age), each) for age, each in enumerate(variable.distributions))
        variables[name] = dataclasses.replace(variable, distributions=distributions)
    return Model(model.name, variables)


def is_refit(outline: Outline) -> bool:
    """Whether it is a whole model, some of whose numbers an earlier fit supplied."""
    unknowns = outline.unknowns.values()
    return any(unknown.fitted for unknown in unknowns) and not any(unknown.absent for unknown in unknowns)


def resumed(structure: Outline, running: Model) -> Outline | None:
    """The structure with the running model's numbers as its start, or None if that model is no fit of it."""
    running = running.as_written or running
    if structure.model.variables.keys() != running.variables.keys():
        return None
    if not all(_is_fit_of(structure, variable) for variable in running.variables.values()):
        return None
    numbers = {(name, age): running.variables[name].distributions[age] for name, age in structure.unknowns}
    document = completed(structure, numbers, {})
    for name in structure.unbounded:
        document["variables"][name]["valid"] = LEARN
    for name, variable in running.variables.items():
        # A sentinel that an earlier history showed may be too rare in this one.
        if variable.missing and "missing" not in document["variables"][name]:
            document["variables"][name]["missing"] = list(variable.missing)
    try:
        return build_outline(document)
    except ModelError:
        return None  # the structure has gained a constraint that these numbers break


def _is_fit_of(structure: Outline, fitted: Variable) -> bool:
    blank = structure.model.variables[fitted.name]
    if _kind(blank) != _kind(fitted):
        return False
    for age, (given, found) in enumerate(zip(blank.distributions, fitted.distributions, strict=True)):
        unknown = structure.unknowns.get((fitted.name, age), Unknown(frozenset()))
        for part in all_parts(given) - unknown.learned:
            if not np.array_equal(numbers_of(given, part), numbers_of(found, part)):
                return False
        if isinstance(given, Table) and not np.array_equal(given.packed() > 0, found.packed() > 0):
            return False
    return True


def _kind(variable: Variable) -> tuple[object, ...]:
    arcs = [(type(each), each.parents, each.statistics_shape) for each in variable.distributions]
    return variable.states, variable.static, variable.feature, arcs


def forgotten(outline: Outline) -> Outline:
    """As if the numbers that an earlier fit supplied had been left out."""
    blanks = {}
    unknowns = dict(outline.unknowns)
    for place, unknown in outline.unknowns.items():
        name, age = place
        blanks[place] = _blank(outline.model.variables[name].distributions[age], unknown)
        unknowns[place] = unknown._replace(absent=unknown.absent | unknown.fitted, fitted=frozenset())
    return outline._replace(model=with_distributions(outline.model, blanks), unknowns=unknowns)


def _blank(distribution: Distribution, unknown: Unknown) -> Distribution:
    if not unknown.fitted:
        return distribution
    if isinstance(distribution, Table):
        if unknown.chain:
            moves = np.full((*distribution.probabilities.shape[:-1], unknown.chain.jump + 1), 1.0)
            return Table(distribution.axes, unknown.chain.table(moves / moves.shape[-1]))
        return Table(distribution.axes, distribution.prior(1).imagined)
    assert isinstance(distribution, Density)
    weights = distribution.weights.copy()
    weights[..., [node in unknown.fitted for node in distribution.inputs]] = 0
    parameters = {
        name: np.full(distribution.mean.shape, float(parameter.stand_in))
        for name, parameter in distribution.PARAMETERS.items()
        if name in unknown.fitted
    }
    return dataclasses.replace(distribution, weights=weights, **parameters)  # type: ignore[arg-type]


def changed_meanings(running: Model, refitted: Model) -> list[str]:
    """Why beliefs that were stored under one would be refused under the other."""
    running = with_renewals(running)
    refitted = with_renewals(refitted)
    parents: set[Node] = set()
    for variable in running.variables.values():
        for distribution in variable.distributions:
            parents.update(distribution.axes)
    remembered = {parent.name for parent in parents if parent.lag}
    believed = [name for name in running.hidden if name in remembered or running.variables[name].static]
    stored = record_meanings(running.label, traits_of(running, believed), None, limits.MIB)
    return [change.described(refitted) for change in changed_states(stored, traits_of(refitted, believed))]
