"""What `learn.ends_in` says: a history is at that state or level in its last slice, unless it was cut short."""

import logging
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdbn import limits
from streamdbn.config.learning import Learn
from streamdbn.errors import ConfigError, EvidenceError, listed, shown, suggest
from streamdbn.files.events import WHOLE
from streamdbn.learning.history.histories import Ending, Histories
from streamdbn.model import Model, Role

log = logging.getLogger("streamdbn")


class Target(NamedTuple):
    variable: str
    state: int | None = None
    level: float | None = None  # in place of a state, for a continuous variable


def read_ending(learn: Learn, model: Model) -> Target | None:
    """How the life of a whole machine ends."""
    return _targets(learn, model).get(WHOLE)


def part_endings(learn: Learn, model: Model) -> dict[str, Target]:
    """How the life of each component ends."""
    return {component: target for component, target in _targets(learn, model).items() if component != WHOLE}


def _targets(learn: Learn, model: Model) -> dict[str, Target]:
    if not learn.ends_in and (learn.cut_short or learn.last_cut_short):
        raise ConfigError("learn: histories are cut short of no end. Add `ends_in`, such as {health: failed}.")
    targets: dict[str, Target] = {}
    for name, state in learn.ends_in.items():
        target = _target(model, name, state)
        component = model.component_of(name) or WHOLE
        if component in targets:
            raise ConfigError(
                f"learn.ends_in: both {targets[component].variable} and {name} end the life of the "
                f"{component or 'machine'}. Keep one, or give each its own entry under the model's `components`."
            )
        targets[component] = target
    return targets


def _target(model: Model, name: str, state: str) -> Target:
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
    if WHOLE in histories.failures:
        return histories.failures[WHOLE].take(histories.starts[1:] - 1)
    cut = set(learn.cut_short)
    if unknown := sorted(cut.difference(entities)):
        log.warning("learn.cut_short names %s, which the history lacks.", listed(map(shown, unknown), 10))
    by_reset: NDArray[np.bool_] = histories.endings == Ending.RESET
    if learn.last_cut_short:
        return by_reset
    named = np.array([name in cut for name in entities])
    is_last = np.array([name != following for name, following in zip(entities, [*entities[1:], None], strict=True)])
    reached: NDArray[np.bool_] = ~named | (by_reset & ~is_last)
    return reached


def if_cut_short(histories: Histories, history: int) -> str:
    """How to say that a history did not run to its end."""
    if histories.failures:
        return "If the part had not failed then, make that event a replacement."
    is_last = histories.entities[history + 1 : history + 2] != [histories.entities[history]]
    if histories.renewals or (histories.endings[history] == Ending.RESET and not is_last):
        return "A reset counts as a failure. If it was preventive, say so in a table of events, with --events."
    return "If that history was cut short, list its entity in `learn.cut_short`."


def with_part_endings(histories: Histories, targets: Mapping[str, Target]) -> Histories:
    """Each component's endings as evidence."""
    if targets and not histories.failures and not any(rows.any() for rows in histories.renewals.values()):
        raise EvidenceError(
            f"Nothing in the history says when {listed(targets)} failed or was replaced. Name the table of those "
            "events with --events."
        )
    for component, target in targets.items():
        labelled = with_endings(histories.by_life(component), target, histories.lives(component).failed)
        histories = histories.updated(labelled.columns, labelled.likelihoods)
    return histories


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
