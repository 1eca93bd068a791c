"""One field of a record to a number in an evidence row."""

import math
import re

from streamdbn.documents import as_name
from streamdbn.errors import listed, shown, suggest
from streamdbn.model import Variable
from streamdbn.tape.operations import SOFT

FLAGS = {"reset": "for a repair", "delete": "to forget the entity"}
PADDING = " \u00a0"
_TRUTHS = {"true": True, "1": True, "false": False, "0": False}
_WITH_UNIT = re.compile(r"\s*[-+]?\d[\d.,]*+\s*([^\d\s=][^=]{0,15})")
_BASE64 = re.compile(r"(?:[\w+/]{4})*(?:[\w+/]{2}==|[\w+/]{3}=)|[A/][\w+/]{3}(?:[\w+/]{4})*", re.ASCII)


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
    raise BadValueError(f"{name} is {shown(value)}, which is not a number. {_number_remedy(value)}")


def _number_remedy(value: object) -> str:
    if isinstance(value, str) and (quantity := _WITH_UNIT.fullmatch(value)):
        return (
            f"It has the unit {shown(quantity[1])}. If every reading has that unit, give the variable "
            "`match: '([-+0-9.,]+)'` in `input.variables`. If the unit changes with the size, export plain numbers."
        )
    if (isinstance(value, str) and _BASE64.fullmatch(value)) or (isinstance(value, dict) and "scale" in value):
        return "If it is a Kafka Connect decimal in base64, give the variable `decimal: SCALE` in `input.variables`."
    return "Send a number, or null if there is no reading."


def whole_if_exact(value: object) -> object:
    """pandas writes 7.0 for 7 in a column that has gaps. A larger float may have lost digits."""
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


def entity_name(field: object) -> str:
    """Spaces round a name, as a fixed-width column leaves them, do not make it another machine's."""
    return "" if field is None else str(field).strip(PADDING)


def truth_of(value: object) -> bool | None:
    """What the value says as a boolean, if it is one in any of the usual spellings."""
    return _TRUTHS.get(str(whole_if_exact(value)).strip().lower())


def read_flag(flag: str, value: object) -> bool:
    if value is None or value == "":
        return False
    if (truth := truth_of(value)) is None:
        hint = " The model has no `components` to name." if flag == "reset" and isinstance(value, str) else ""
        raise BadValueError(f"`{flag}` is {shown(value)}. Send true {FLAGS[flag]}, or leave it out.{hint}")
    return truth


def _boolean_state(states: tuple[str, ...], value: object) -> str | None:
    """True matches `True`, as GeNIe names it. 0 and 1 stand for booleans only where the states are just those two."""
    truth = truth_of(value)
    if truth is None:
        return None
    spelled = {state.lower(): state for state in states}
    if len(states) == 2 and set(map(truth_of, states)) == {False, True}:
        return next(state for state in states if truth_of(state) == truth)
    return spelled.get(str(value).strip().lower())


def read_state(variable: Variable, value: object) -> tuple[float, list[float]]:
    """The state's index, or NaN if it is missing; or SOFT, and then the likelihoods too."""
    if isinstance(value, dict) and not variable.regime:
        return SOFT, _read_likelihood(variable, value)
    name = as_name(value)
    if name not in variable.states:
        name = _boolean_state(variable.states, value) or as_name(whole_if_exact(value))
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
