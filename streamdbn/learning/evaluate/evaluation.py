"""`evaluate`: how well a model and its alerts would have done on a history."""

import contextlib
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from os import PathLike
from typing import Any

import numpy as np

from streamdbn import limits
from streamdbn.arrays import Floats
from streamdbn.config import Config
from streamdbn.errors import ConfigError, EvidenceError, listed
from streamdbn.files.playback import Progress, share_of
from streamdbn.learning.evaluate.alert_scores import candidates, read_budget
from streamdbn.learning.evaluate.backtest import Backtest, joined, run_backtest
from streamdbn.learning.evaluate.remaining import Lives, Remaining, by_entity, read_remaining
from streamdbn.learning.evaluate.report import Report
from streamdbn.learning.evaluate.scoring import Scoring
from streamdbn.learning.evaluate.truth import Truth
from streamdbn.learning.fit.fitting import checked_outline, fit_histories, read_without_sentinels
from streamdbn.learning.history.endings import Target, ended, read_ending
from streamdbn.learning.history.histories import Histories
from streamdbn.learning.history.inputs import no_progress
from streamdbn.learning.history.recording import Ending
from streamdbn.learning.settings import ConfigSource, Settings
from streamdbn.model import Model, load_model

log = logging.getLogger("streamdbn")

MOST_FOLDS = 100


@dataclass(frozen=True)
class Options:
    model: Model | str | PathLike[str] | None = None
    remaining: Remaining | None = None
    false_alarms: str | None = None
    early: int | None = None
    folds: int | None = None


def evaluate(
    config: ConfigSource,
    history: Any,
    *,
    model: Model | str | PathLike[str] | None = None,
    remaining: Remaining | None = None,
    false_alarms: str | None = None,
    early: int | None = None,
    folds: int | None = None,
    progress: Progress = no_progress,
) -> Report:
    """Runs the operator over a history, and scores what it published. The keywords are the command's options."""
    return evaluate_with(Settings(config), history, Options(model, remaining, false_alarms, early, folds), progress)


def evaluate_with(settings: Settings, history: Any, options: Options, progress: Progress) -> Report:
    _check(options)
    given = options.model if isinstance(options.model, Model | None) else load_model(options.model)
    config = settings.config(checked_outline(settings).model if options.folds else given)
    budget = None if options.false_alarms is None else read_budget(str(options.false_alarms), config.time)
    remaining = None if options.remaining is None else read_remaining(options.remaining)
    target = _target(config, needed=remaining is not None)
    trial = _Trial(settings, config, try_levels=budget is not None)
    with _saying_once():
        if options.folds:
            backtest, entities = trial.cross_validate(history, options.folds, remaining, progress)
        else:
            backtest = trial.run(config.model, history, progress)
            entities = list(dict.fromkeys(backtest.histories.entities))
    lives = _lives_left(config, backtest.histories, remaining, entities)
    truth = Truth(config.model, backtest.histories, target, lives)
    scoring = Scoring(config, backtest, truth, at_last=remaining is not None)
    return scoring.report(trial.alerts, budget, options.early, options.folds)


def _check(options: Options) -> None:
    if options.early is not None and not 0 <= options.early <= limits.HORIZON:
        raise ConfigError(f"`early` is {options.early}. Give 0 to {limits.HORIZON:,} slices.")
    if options.folds is None:
        return
    if not 2 <= options.folds <= MOST_FOLDS:
        raise ConfigError(f"`folds` is {options.folds}. Choose from 2 to {MOST_FOLDS}.")
    if options.model is not None:
        raise ConfigError("`folds` fits its own models, so `model` would not be used. Leave out one of them.")


def _target(config: Config, needed: bool) -> Target | None:
    """The state or level to which a remaining life runs."""
    target = read_ending(config.learn, config.model)
    if target or not needed:
        return target
    forecasts = config.forecasts.values()
    goals = {(each.variable, each.states, each.level) for each in forecasts if each.states or each.level}
    if len(goals) == 1:
        variable, states, level = goals.pop()
        if level:
            return Target(variable, level=level.value)
        if len(states) == 1:
            return Target(variable, states[0])
    raise ConfigError("Nothing says how the remaining lives end. Add `learn: {ends_in: {health: failed}}`.")


def _lives_left(config: Config, histories: Histories, remaining: Lives | None, entities: list[str]) -> Floats:
    """Each history's slices from its last to the target, or NaN. `entities` are in the order of `remaining`."""
    lives = np.full(len(histories.entities), np.nan)
    lives[ended(config.learn, histories)] = 0
    if remaining is None:
        return lives
    given = by_entity(remaining, entities)
    last_histories = {entity: history for history, entity in enumerate(histories.entities)}
    for entity, history in last_histories.items():
        if entity in given:
            lives[history] = given[entity]
        elif histories.endings[history] != Ending.RESET:
            lives[history] = np.nan
    return lives


class _Trial:
    """The config as it is run: every slice published, and each alert followed by any candidates for its levels."""

    def __init__(self, settings: Settings, config: Config, try_levels: bool) -> None:
        self._settings = settings
        self._config = config
        self._labels = _labels(config)
        self.alerts = {
            name: [settings.data["alerts"][name], *(candidates(alert) if try_levels else ())]
            for name, alert in config.alerts.items()
            if alert.subject.kind != "silent"
        }
        if try_levels and not self.alerts:
            raise ConfigError("The config has no alert with levels to suggest. Add one under `alerts`.")
        if sum(map(len, self.alerts.values())) > limits.ALERTS:
            raise ConfigError(
                f"Trying other levels for {len(self.alerts)} alerts takes them past the limit of {limits.ALERTS}. "
                "Use a config with fewer alerts."
            )

    def run(self, model: Model, history: Any, progress: Progress) -> Backtest:
        alerts = {str(k): entry for k, entry in enumerate(chain.from_iterable(self.alerts.values()))}
        config = self._settings.config(model, publish={"variables": list(self._config.published)}, alerts=alerts)
        return run_backtest(config, history, self._labels, progress)

    def cross_validate(
        self, history: Any, folds: int, remaining: Lives | None, progress: Progress
    ) -> tuple[Backtest, list[str]]:
        """Each entity is scored by a model that was fitted without it. Also gives the entities, in order."""
        outline, histories, _ = read_without_sentinels(self._settings, self._settings.outline(), history)
        entities = list(dict.fromkeys(histories.entities))
        if len(entities) < folds:
            raise EvidenceError(
                f"{folds} folds need as many entities, and the history has {listed(entities, 5)}. Use fewer folds, or "
                "fit on one file and evaluate on another."
            )
        whole = _lives_left(self._config, histories, remaining, entities) == 0
        parts = []
        for fold in range(folds):
            held_out = entities[fold::folds]
            training = np.flatnonzero(~np.isin(histories.entities, held_out))
            advance = share_of(progress, fold / folds, (fold + 1) / folds)
            fitted = fit_histories(outline, self._settings.learn, histories.select(training), whole[training], advance)
            backtest = self.run(fitted.model, history, no_progress)
            parts.append(backtest.select(np.flatnonzero(np.isin(backtest.histories.entities, held_out))))
        return joined(parts), entities


def _labels(config: Config) -> list[str]:
    """A state that is published, forecast or watched would be no test of the model if the operator were told it."""
    if config.learn.labels is not None:
        try:
            return list(config.model.published(config.learn.labels, ConfigError))
        except ConfigError as error:
            raise ConfigError(f"learn.labels: {error}") from None
    forecasts = [*config.forecasts.values(), *(alert.subject.forecast for alert in config.alerts.values())]
    names = dict.fromkeys([*config.published, *(each.variable for each in forecasts if each)])
    variables = [config.model.variables[name] for name in names]
    return [variable.name for variable in variables if variable.discrete and not variable.regime]


@contextlib.contextmanager
def _saying_once() -> Iterator[None]:
    """Each fold reads the same history, and would give the same warnings."""
    said: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        new = record.getMessage() not in said
        said.add(record.getMessage())
        return new

    log.addFilter(is_new)
    try:
        yield
    finally:
        log.removeFilter(is_new)
