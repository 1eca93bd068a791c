"""The `components` section: the parts of a machine that a reset can renew one at a time."""

from collections.abc import Mapping

from streamdbn import limits
from streamdbn.errors import ModelError, shown, suggest
from streamdbn.model.network import Role, Variable
from streamdbn.model.schema import ModelFile, RegimeEntry, VariableEntry

KEPT = 0  # the states of a component's regime
RENEWED = 1
_STATES = ["false", "true"]
_TRUTHS = ("true", "false", "0", "1")  # which `reset` takes for the whole machine


def regime_of(component: str) -> str:
    """The name of the regime that is true in just the slices in which the component is renewed."""
    return f"reset.{component}"


def with_regimes(file: ModelFile) -> ModelFile:
    """Adds each component's regime, so that a variable may also name it as a parent."""
    regimes = {}
    for component in file.components:
        if component.lower() in _TRUTHS or component != component.strip():
            raise ModelError(f"components: `reset` cannot name a component {shown(component)}. Give it another name.")
        if (name := regime_of(component)) in file.variables:
            raise ModelError(f"variables.{name}: that name says when {component} is renewed. Choose another.")
        regimes[name] = VariableEntry(states=_STATES, regime=RegimeEntry(default=_STATES[KEPT]))
    if len(file.variables) + len(regimes) > limits.VARIABLES:
        raise ModelError(f"components: the model has more than {limits.VARIABLES:,} variables. Use fewer components.")
    return file.model_copy(update={"variables": file.variables | regimes})


def read_members(file: ModelFile) -> dict[str, str]:
    """The component of each variable that belongs to one. A group stands for its members."""
    owners: dict[str, str] = {}
    for component, written in file.components.items():
        place = f"components.{component}"
        for name in (member for each in written for member in file.groups.get(each, [each])):
            if name not in file.variables:
                raise ModelError(f"{place}: the model has no variable {shown(name)}. {suggest(name, file.variables)}")
            if owners.setdefault(name, component) != component:
                raise ModelError(f"{place}: {name} belongs to {owners[name]} too. List it under one component.")
    return owners


def check_members(variables: Mapping[str, Variable]) -> None:
    for name, variable in variables.items():
        if variable.component:
            _check_member(variable, f"components.{variable.component}")
        if not variable.static:
            continue
        for parent in variable.distributions[0].parents:
            owner = variables[parent.name].component
            if owner not in (None, variable.component):
                raise ModelError(
                    f"components.{owner}: {name} is static, but its parent {parent} is drawn afresh with each new "
                    f"{owner}. List {name} here too, or remove that arc."
                )


def _check_member(variable: Variable, place: str) -> None:
    name = variable.name
    if variable.role in (Role.REGIME, Role.COVARIATE):
        raise ModelError(
            f"{place}: {name} is an input, so it has no distribution to start from. Take it out, and report its new "
            "value with the reset."
        )
    if variable.static and not variable.discrete and not variable.latent:
        raise ModelError(
            f"{place}: a component's static number must be hidden. If records report {name}, make it a covariate."
        )
    if len(set(map(type, variable.distributions))) > 1:
        raise ModelError(f"{place}: {name} is Gaussian at one age and Student-t at another. Use one family for all.")
