"""One field of a record to a number in an evidence row."""

import math
from collections.abc import Mapping

from streamdbn.documents import as_name
from streamdbn.errors import listed, shown, suggest
from streamdbn.inference.tape import SOFT
from streamdbn.model import Variable
from streamdbn.model.network import Floats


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


def read_reset(value: object) -> bool:
    if (name := as_name(value)) not in (None, "", "false", "0", "true", "1"):
        raise BadValueError(f"`reset` is {shown(value)}. Send true for a repair, or leave it out.")
    return name in ("true", "1")


def read_state(variable: Variable, value: object, likelihoods: Floats) -> float:
    """The state's index; NaN if it is missing; or SOFT, with `likelihoods` filled in."""
    if isinstance(value, Mapping) and not variable.regime:
        likelihoods[:] = _read_likelihood(variable, value)
        return SOFT
    name = as_name(value)
    if name not in variable.states and isinstance(value, float) and value.is_integer():
        name = as_name(int(value))
    if name in variable.states:
        return variable.states.index(name)
    if name in (None, "", "NaN"):
        return math.nan
    raise BadValueError(
        f"{variable.name} is {shown(value)}, which is not one of its states. {suggest(str(name), variable.states)}"
    )


def _read_likelihood(variable: Variable, value: Mapping[str, object]) -> list[float]:
    name, given = variable.name, value.get("likelihood")
    if len(value) != 1 or not isinstance(given, Mapping):
        raise BadValueError(
            f'{name} is {shown(value)}, but not soft evidence. Send a state, or {{"likelihood": {{...}}}} with a '
            "number "
            f"for each of {listed(variable.states)}."
        )
    if given.keys() != set(variable.states):
        for state in given:
            if state not in variable.states:
                raise BadValueError(
                    f"The likelihood of {name} names {shown(state)}, not a state. {suggest(state, variable.states)}"
                )
        omitted = [state for state in variable.states if state not in given]
        raise BadValueError(
            f"The likelihood of {name} omits {listed(omitted)}. Give every state a number, 0 if it is ruled out."
        )
    numbers = [read_number(f"The likelihood of {name}={state}", given[state]) for state in variable.states]
    for state, number in zip(variable.states, numbers, strict=True):
        if not 0 <= number < math.inf:
            raise BadValueError(
                f"The likelihood of {name}={state} is {shown(given[state])}. Send a finite number, 0 or more."
            )
    if not any(numbers):
        raise BadValueError(
            f"The likelihood of {name} is zero for every state. Make at least one positive, or send null."
        )
    return numbers
