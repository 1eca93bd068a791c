"""One field of a record to a number in an evidence row."""

import math

from streamdbn.documents import as_name
from streamdbn.errors import listed, shown, suggest
from streamdbn.model import Variable
from streamdbn.tape.operations import SOFT


class BadValueError(ValueError):
    pass


def read_number(name: str, value: object) -> float:
    """NaN if it is missing."""
    if value is None or (isinstance(value, str) and not value.strip()):
        return math.nan
    try:
        if isinstance(value, int | float | str) and not isinstance(value, bool):
            return float(value)
    except OverflowError:
        return math.inf
    except ValueError:
        pass
    raise BadValueError(
        f"{name} is {shown(value)}, which is not a number. Send a number, or null if there is no reading."
    )


FLAGS = {"reset": "for a repair", "delete": "to forget the entity"}


def read_flag(flag: str, value: object) -> bool:
    if (name := as_name(value)) not in (None, "", "false", "0", "true", "1"):
        raise BadValueError(f"`{flag}` is {shown(value)}. Send true {FLAGS[flag]}, or leave it out.")
    return name in ("true", "1")


def read_state(variable: Variable, value: object) -> tuple[float, list[float]]:
    """The state's index, or NaN if it is missing; or SOFT, and then the likelihoods too."""
    if isinstance(value, dict) and not variable.regime:
        return SOFT, _read_likelihood(variable, value)
    name = as_name(value)
    if name not in variable.states and isinstance(value, float) and value.is_integer():
        name = as_name(int(value))
    if name not in variable.states and isinstance(value, bool):
        # GeNIe's states are True and False.
        name = next((state for state in variable.states if state.lower() == name), name)
    if name in variable.states:
        return variable.states.index(name), []
    if name in (None, "", "NaN"):
        return math.nan, []
    raise BadValueError(
        f"{variable.name} is {shown(value)}, which is not one of its states. {suggest(str(name), variable.states)}"
    )


def _read_likelihood(variable: Variable, value: dict[str, object]) -> list[float]:
    name, given = variable.name, value.get("likelihood")
    if len(value) != 1 or not isinstance(given, dict):
        raise BadValueError(
            f'{name} is {shown(value)}, but not soft evidence. Send a state, or {{"likelihood": {{...}}}} with a '
            f"number for each of {listed(variable.states)}."
        )
    numbers = []
    for state in variable.states:
        if type(number := given.get(state)) is not float:
            if number is None:
                _require_every_state(variable, given)
            number = read_number(f"The likelihood of {name}={state}", number)
        if not 0 <= number < math.inf:
            raise BadValueError(
                f"The likelihood of {name}={state} is {shown(given[state])}. Send a finite number, 0 or more."
            )
        numbers.append(number)
    if len(given) > len(numbers):
        _require_every_state(variable, given)
    if not any(numbers):
        raise BadValueError(
            f"The likelihood of {name} is zero for every state. Make at least one positive, or send null."
        )
    return numbers


def _require_every_state(variable: Variable, given: dict[str, object]) -> None:
    name, states = variable.name, variable.states
    if strangers := sorted(given.keys() - set(states)):
        raise BadValueError(
            f"The likelihood of {name} names {shown(strangers[0])}, not a state. {suggest(strangers[0], states)}"
        )
    if omitted := [state for state in states if state not in given]:
        raise BadValueError(
            f"The likelihood of {name} omits {listed(omitted)}. Give every state a number, 0 if it is ruled out."
        )
