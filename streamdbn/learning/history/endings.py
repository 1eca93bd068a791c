"""What `learn.ends_in` says: a history is at that state or level in its last slice, unless it was cut short."""

import logging
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdbn import limits
from streamdbn.config.learning import Learn
from streamdbn.errors import ConfigError, listed, shown, suggest
from streamdbn.learning.history.histories import Histories
from streamdbn.learning.history.recording import Ending
from streamdbn.model import Model, Role

log = logging.getLogger("streamdbn")


class Target(NamedTuple):
    variable: str
    state: int | None = None
    level: float | None = None  # in place of a state, for a continuous variable


def read_ending(learn: Learn, model: Model) -> Target | None:
    if not learn.ends_in:
        if learn.cut_short or learn.last_cut_short:
            raise ConfigError("learn: histories are cut short of no end. Add `ends_in`, such as {health: failed}.")
        return None
    ((name, state),) = learn.ends_in.items()
    variable = model.variables.get(name)
    if variable and variable.role is Role.LINKED and not variable.static:
        return Target(name, level=_level(name, state))
    if variable is None or not variable.discrete or variable.static or variable.regime:
        changing = (v.name for v in model.variables.values() if v.discrete and not (v.static or v.regime))
        raise ConfigError(f"learn.ends_in: {shown(name)} is not a hidden state that changes. {suggest(name, changing)}")
    if state not in variable.states:
        raise ConfigError(f"learn.ends_in: {shown(state)} is not a state of {name}. {suggest(state, variable.states)}")
    return Target(name, variable.states.index(state))


def _level(name: str, text: str) -> float:
    try:
        level = float(text)
    except ValueError:
        level = math.nan
    if not abs(level) <= limits.PARAMETER:
        raise ConfigError(
            f"learn.ends_in: found {shown(text)}, but {name} is continuous. Give the level that it ends at."
        )
    return level


def ended(learn: Learn, histories: Histories) -> NDArray[np.bool_]:
    """Whether each history ran to the state that `ends_in` names."""
    entities = histories.entities
    if not learn.ends_in:
        return np.zeros(len(entities), bool)
    cut = set(learn.cut_short)
    if unknown := sorted(cut.difference(entities)):
        log.warning("learn.cut_short names %s, which the history lacks.", listed(map(shown, unknown), 10))
    if learn.last_cut_short:
        by_reset: NDArray[np.bool_] = histories.endings == Ending.RESET
        return by_reset
    last = [name != following for name, following in zip(entities, [*entities[1:], None], strict=True)]
    return ~np.array([is_last and name in cut for is_last, name in zip(last, entities, strict=True)])


def with_endings(histories: Histories, target: Target, whole: NDArray[np.bool_]) -> Histories:
    """The ending as evidence. A state is reached then and not before. What a history's own records say stands."""
    name = target.variable
    owners = histories.owners
    codes = histories.columns.get(name, np.full(len(owners), np.nan)).copy()
    last_rows = histories.starts[1:] - 1
    if target.level is not None:
        codes[last_rows[whole & np.isnan(codes[last_rows])]] = target.level
        return histories.updated({name: codes})
    known = histories.likelihoods[name]
    open_ended = np.bincount(owners, codes == target.state) == 0
    # Each row of likelihoods gets a twin that rules the state out. The last stands for having no evidence.
    not_yet = np.concatenate([known, np.ones((1, known.shape[1]))])
    not_yet[:, target.state] = 0
    codes[open_ended[owners] & np.isnan(codes)] = -1 - len(known)
    codes[open_ended[owners] & (codes < 0)] -= len(known)
    codes[last_rows[whole & open_ended]] = target.state
    return histories.updated({name: codes}, {name: np.concatenate([known, not_yet])})
