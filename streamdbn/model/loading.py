"""Builds a Model from the mapping that a model file holds, refusing whatever has no clear meaning."""

import dataclasses
import math
from collections import Counter

import networkx as nx

from streamdbn import limits
from streamdbn.documents import validate
from streamdbn.errors import ModelError, listed, printable, shown
from streamdbn.model.components import check_members, read_members, regime_of, with_regimes
from streamdbn.model.distributions import Density, Distribution, Gaussian, StudentT, Table
from streamdbn.model.features import read_feature
from streamdbn.model.marks import with_marks
from streamdbn.model.network import Model, Role, Variable
from streamdbn.model.nodes import Node
from streamdbn.model.outline import Outline, Place
from streamdbn.model.parents import Parents, read_node, read_parents, with_members
from streamdbn.model.regimes import read_regime
from streamdbn.model.renewals import with_renewals
from streamdbn.model.roles import Roles
from streamdbn.model.schema import LEARN, DistributionEntry, ModelFile, VariableEntry
from streamdbn.model.tables import Axis
from streamdbn.model.unknowns import Unknown

_NOT_IN_NAMES = str.maketrans('@"\\', "___")
RECORD_FIELDS = ("entity", "time", "reset", "delete")
_DISTRIBUTIONS = ("table", "noisy_or", "noisy_max", "left_to_right", "gaussian", "student_t")


def build_model(data: object) -> Model:
    """Builds a model from the mapping that a model file holds. Tables may be numpy arrays."""
    outline = build_outline(data)
    absent = [name for (name, _), unknown in outline.unknowns.items() if unknown.absent]
    if blank := list(dict.fromkeys(absent + outline.unbounded)):
        raise ModelError(
            f"variables.{blank[0]}: numbers are missing{f', here and in {listed(blank[1:], 8)}' if blank[1:] else ''}. "
            "Learn them from a history with `streamdbn fit CONFIG FILE -o MODEL`, and use that model. Or write them "
            "all: a `table` for a variable with `states`, and a whole `gaussian` or `student_t` for any other, with "
            "`weights` for its continuous parents."
        )
    model = with_renewals(outline.model)
    if model.components:
        _refuse_cycles(model)
        _check_blocks(model)
    return model


def build_outline(data: object) -> Outline:
    """The same for a model that may lack numbers. To be run, it must go through `with_renewals`."""
    file = with_regimes(with_members(validate(ModelFile, data, ModelError)))
    reader = _DistributionReader(file)
    distributions = {name: reader.read(name) for name in file.variables}
    roles = Roles(file.variables, distributions)
    variables = {name: _variable(name, file, distributions[name], roles) for name in file.variables}
    for name, component in read_members(file).items():
        variables[name] = dataclasses.replace(variables[name], component=component)
    for component in file.components:
        name = regime_of(component)
        variables[name] = dataclasses.replace(variables[name], renews=component)
    check_members(variables)
    model = Model(file.name, variables)
    _refuse_cycles(model)
    _check_blocks(model)
    return Outline(model, reader.unknowns, file)


def _variable(name: str, file: ModelFile, distributions: list[Distribution], roles: Roles) -> Variable:
    entry = file.variables[name]
    place = f"variables.{name}"
    states = tuple(entry.states or ())
    if entry.hidden and roles.role(name) is not Role.LINKED:
        raise ModelError(f"{place}: it is `hidden`, but nothing depends on it. Make it a parent, or remove the key.")
    return Variable(
        name,
        roles.role(name),
        states,
        tuple(distributions),
        entry.static,
        regime=read_regime(entry.regime, states, f"{place}.regime") if entry.regime else None,
        valid=_read_valid(entry.valid, f"{place}.valid"),
        missing=tuple(entry.missing),
        feature=read_feature(name, file.variables, f"{place}.feature"),
        covariate=entry.covariate.default if entry.covariate else None,
        latent=roles.latent(name),
        pooled=entry.pooled,
    )


class _DistributionReader:
    """Owns the count of the model's numbers so far, and the note of which are left to learn."""

    def __init__(self, file: ModelFile) -> None:
        self._file = file
        self._entries = file.variables
        self._cells = 0
        self.unknowns: dict[Place, Unknown] = {}

    def read(self, name: str) -> list[Distribution]:
        entry = self._entries[name]
        place = f"variables.{name}"
        _check_names(name, tuple(entry.states or ()), place)
        _check_keys(entry, place)
        if entry.regime or entry.covariate:
            return []
        distributions = self._distributions(name, entry, place)
        _check_lags(distributions, place)
        if entry.static:
            self._check_static_parents(distributions[0], place)
        return distributions

    def _distributions(self, name: str, entry: VariableEntry, place: str) -> list[Distribution]:
        """By age."""
        steady, steady_unknown = self._distribution(name, entry, place)
        initial = entry.initial
        if not initial and steady_unknown.absent:
            initial = _implied_initial(entry, steady)
        read = [self._distribution(name, first, f"{place}.initial.{age}") for age, first in enumerate(initial)]
        read.append((steady, steady_unknown))
        self.unknowns |= {(name, age): unknown for age, (_, unknown) in enumerate(read) if unknown.learned}
        return [distribution for distribution, _ in read]

    def _distribution(self, name: str, entry: DistributionEntry, place: str) -> tuple[Distribution, Unknown]:
        distribution, unknown = self._unmarked(name, entry, place)
        return distribution, with_marks(entry, distribution, unknown, place)

    def _unmarked(self, name: str, entry: DistributionEntry, place: str) -> tuple[Distribution, Unknown]:
        parents = read_parents(name, entry.parents, self._file, f"{place}.parents")
        states = self._entries[name].states
        if states and parents.terms:
            raise ModelError(
                f"{place}.parents: {parents.terms[0].written} has no `states`, and a discrete variable cannot have a "
                f"continuous parent. Turn the arc round, so that it depends on {name}, or give it `states`."
            )
        self._count_cells(name, parents, len(states) if states else 1 + len(parents.inputs), place)
        given = [key for key in _DISTRIBUTIONS if getattr(entry, key, None) is not None]
        if given == ["table", "left_to_right"]:
            given = ["table"]
        if states and len(given) <= 1 and not {"gaussian", "student_t"}.intersection(given):
            return Table.read(entry, parents.discrete, parents.axes, Axis(name, tuple(states)), place)
        if not states and given in ([], ["gaussian"], ["student_t"]):
            return _family(entry).read(entry, parents, place)
        raise ModelError(
            f"{place}: found {listed(given)}, with{'' if states else 'out'} `states`. Give a "
            "discrete variable `states` and a `table`, `noisy_or` or `noisy_max`; give a continuous one either "
            "`gaussian` or `student_t`."
        )

    def _count_cells(self, name: str, parents: Parents, row: int, place: str) -> None:
        self._cells += row * math.prod(len(axis.states) for axis in parents.axes)
        if self._cells > limits.TABLE_CELLS:
            raise ModelError(
                f"{place}: the table over {listed([*parents.written, name])} takes the model to {self._cells:,} "
                f"numbers, past the limit of {limits.TABLE_CELLS:,}. Use fewer parents or fewer states."
            )

    def _check_static_parents(self, distribution: Distribution, place: str) -> None:
        if changing := [parent for parent in distribution.parents if not self._entries[parent.name].static]:
            raise ModelError(
                f"{place}.parents: {changing[0]} changes over time, so it cannot be the parent of a static variable. "
                "Make it static too, or remove it."
            )


def tidy_name(text: str) -> str:
    """The text with a stand-in for each letter that a variable's name cannot hold."""
    return printable(text).translate(_NOT_IN_NAMES).strip()


def _check_names(name: str, states: tuple[str, ...], place: str) -> None:
    if name in RECORD_FIELDS:
        raise ModelError(f"{place}: every record has a field called {name!r}. Give the variable another name.")
    if not name or name != tidy_name(name):
        raise ModelError(
            f"variables: {shown(name)} cannot name a variable. Leave out @, double quotes, backslashes, "
            "control characters, spaces of other kinds than the plain one, and spaces at the ends."
        )
    if repeated := [state for state, count in Counter(states).items() if count > 1]:
        raise ModelError(f"{place}.states: {shown(repeated[0])} is listed twice. Give each state its own name.")


def _check_keys(entry: VariableEntry, place: str) -> None:
    """Refuses keys that mean nothing for this kind of variable."""
    if entry.pooled and (entry.states or not entry.static):
        raise ModelError(f"{place}: only a static number can be `pooled`. Remove that key.")
    if entry.regime:
        kind = "a regime"
        foreign = set(VariableEntry.model_fields) - {"states", "regime"}
        if not entry.states:
            raise ModelError(f"{place}: a regime needs `states`. List them.")
    elif entry.covariate:
        kind = "a covariate"
        foreign = set(VariableEntry.model_fields) - {"covariate", "valid", "missing"}
    elif not entry.states:
        kind = "a static variable"
        foreign = {"initial", "feature"} if entry.static else set()
    elif entry.static:
        kind = "a static variable"
        foreign = {"initial", "left_to_right", "valid", "missing", "feature", "hidden"}
    else:
        kind = "a discrete variable"
        foreign = {"valid", "missing", "feature", "hidden"}
    if found := sorted(key for key in foreign & entry.model_fields_set if getattr(entry, key) is not False):
        raise ModelError(f"{place}: `{found[0]}` does not apply to {kind}. Remove it.")


def _check_lags(distributions: list[Distribution], place: str) -> None:
    for age, distribution in enumerate(distributions):
        deepest = max(distribution.parents, key=lambda parent: parent.lag, default=Node(""))
        if deepest.lag <= age:
            continue
        if distribution is not distributions[-1]:
            raise ModelError(f"{place}.initial.{age}.parents: {deepest} does not exist yet in slice {age}. Remove it.")
        needed = (
            "`initial` for the first slice" if deepest.lag == 1 else f"`initial` as a list of {deepest.lag} entries"
        )
        example = "table: [...]" if isinstance(distribution, Table) else "gaussian: {mean: 0, sd: 1}"
        raise ModelError(
            f"{place}: the parent {deepest} does not exist yet in slice {age}. Add {needed}, "
            f"such as `initial: {{{example}}}` with the distribution to start from."
        )


def _implied_initial(entry: VariableEntry, main: Distribution) -> list[DistributionEntry]:
    """A chain starts in its first state. Anything else has the parents that exist by then, and numbers to learn."""
    kind: dict[str, object] = {"gaussian": {}} if isinstance(main, Gaussian) else {}
    parents = [read_node(text, "parents") for text in entry.parents]
    initial = [
        DistributionEntry.model_validate({"parents": [str(parent) for parent in parents if parent.lag <= age], **kind})
        for age in range(max((parent.lag for parent in main.parents), default=0))
    ]
    if entry.left_to_right and entry.states:
        return [DistributionEntry(table={entry.states[0]: 1})] * len(initial)
    return initial


def _family(entry: DistributionEntry) -> type[Density]:
    """A sensor that names no density is Student-t, since one wild reading can latch a Gaussian model."""
    if "gaussian" in entry.model_fields_set and entry.student_t is None:
        return Gaussian
    return StudentT


def _read_valid(bounds: object, place: str) -> tuple[float, float]:
    def bound(value: object, open_end: float) -> float:
        return open_end if value is None else float(str(value).lower().replace(".inf", "inf"))

    if isinstance(bounds, str) and bounds == LEARN:
        return -math.inf, math.inf
    try:
        low, high = bounds if isinstance(bounds, list | tuple) else (None, None) if bounds is None else ()
        low = bound(low, -math.inf)
        high = bound(high, math.inf)
        if low <= high:
            return low, high
    except ValueError:
        pass
    raise ModelError(f"{place}: this is not a range. Write [lowest, highest], with null for an open end, or `learn`.")


def _refuse_cycles(model: Model) -> None:
    for age in range(model.steady_age, -1, -1):
        graph = model.slice_graph(age)
        if not nx.is_directed_acyclic_graph(graph):
            names = [arc[0] for arc in nx.find_cycle(graph)]
            place = "parents" if age == model.steady_age else f"initial.{age}.parents"
            raise ModelError(
                f"variables.{names[0]}.{place}: there is a cycle within one slice: {' -> '.join([*names, names[0]])}. "
                f"Remove one of these arcs, or take it from the slice before, as {names[-1]}@t-1."
            )


def _check_blocks(model: Model) -> None:
    for block in model.blocks:
        pooled = [name for name in block.variables if model.variables[name].pooled]
        changing = [node.name for node in block.carried if not model.variables[node.name].static]
        if pooled and changing:
            raise ModelError(
                f"variables.{pooled[0]}: continuous arcs tie it to {changing[0]}, which changes and is carried from "
                "slice to slice, so it cannot be `pooled`. Remove that key."
            )
        nodes = len(block.variables) + sum(not model.variables[node.name].static for node in block.carried)
        if nodes > limits.BLOCK_NODES:
            raise ModelError(
                f"variables.{block.variables[0]}: continuous arcs connect {listed(block.variables, 8)}. With their "
                f"earlier values that is {nodes:,} numbers, past the limit of {limits.BLOCK_NODES:,}. Use fewer lags, "
                "or split them into groups with no arcs between."
            )
