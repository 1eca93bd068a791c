"""`--against`: another model on the same slices."""

from collections.abc import Mapping
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from streamdbn.arrays import Floats
from streamdbn.config import Config
from streamdbn.documents import read_document
from streamdbn.errors import ConfigError, EvidenceError, listed, shown
from streamdbn.learning.evaluate.backtest import Backtest
from streamdbn.learning.evaluate.comparison import RISK, Measure, comparable, compare, overall
from streamdbn.learning.evaluate.labels import LabelColumn
from streamdbn.learning.evaluate.options import ModelSource
from streamdbn.learning.evaluate.scope import Scope
from streamdbn.learning.evaluate.scores import Scores
from streamdbn.learning.evaluate.scoring import Answers, Kind, Scored, Scorer, Subject, by_kind
from streamdbn.learning.evaluate.trial import Trial, withheld_variables
from streamdbn.learning.settings import Settings
from streamdbn.model import Model, load_model

_LIKELIHOOD = "log_likelihood"


def rival_trial(source: ModelSource, trial: Trial, history: Any, labels: LabelColumn | None) -> Trial:
    """A model runs under the same config. A config runs as it is, with its own model and levels."""
    settings = trial.settings
    model = None
    if isinstance(source, Model):
        model = source
    elif _is_config(Path(source)):
        settings = Settings(source, trial.config.file.format, bool(trial.config.file.sort))
    else:
        model = load_model(source)
    try:
        config = settings.config(model)
    except ConfigError as error:
        raise ConfigError(
            f"`against` cannot be run: {error} A model with a config of its own can go by that."
        ) from None
    time = trial.config.time
    if (config.time.slice, config.time.offset) != (time.slice, time.offset):
        raise ConfigError(
            f"{source} cuts time into other slices, so the two cannot be compared slice by slice. Give both configs "
            "the same `time.slice` and `time.offset`."
        )
    # Neither may be told what the other is tested on.
    withheld = [*withheld_variables(config, history), *filter(config.model.variables.__contains__, trial.withheld)]
    return Trial(settings, config, withheld, labels, try_levels=False)


def _is_config(path: Path) -> bool:
    if path.suffix.lower() not in (".yaml", ".yml", ".json"):
        return False
    document = read_document(path, ConfigError)
    return isinstance(document, Mapping) and "model" in document and "variables" not in document


class Rival:
    """Owns the other model's answers, in the rows and the terms of the model that is being evaluated."""

    def __init__(self, trial: Trial, backtest: Backtest, own_config: Config, own: Backtest) -> None:
        """Takes out of `own` the values of the slices that only it answered."""
        self._config = trial.config
        self._own_config = own_config
        self._own = own
        self._backtest = backtest.answering(own)
        shared = own.published & self._backtest.published
        if not shared.any():
            raise EvidenceError(
                f"The two models have no slice in common: {shown(trial.config.model.label)} reads the entities "
                f"{listed(map(shown, dict.fromkeys(backtest.histories.entities)), 3)}. Give both configs one `input`."
            )
        own.values[~shared] = np.nan
        self._backtest.values[~shared] = np.nan
        firing = {
            name: on
            for name, on in trial.answers(self._backtest).firing.items()
            if name in own_config.alerts and self._means_alike(Kind.ALERT, name)
        }
        self._answers = Answers(self._in_own_columns(), firing)

    def _means_alike(self, kind: Kind, name: str) -> bool:
        """Whether the two configs ask the same question under this name."""
        return bool(_question(self._config, kind, name) == _question(self._own_config, kind, name))

    def _in_own_columns(self) -> Floats:
        columns = {path: column for column, path in enumerate(self._config.numbers)}
        kinds = {"posterior": Kind.VARIABLE, "forecast": Kind.FORECAST}
        values = np.full(self._own.values.shape, np.nan)
        for column, path in enumerate(self._own_config.numbers):
            if path in columns and (path[0] not in kinds or self._means_alike(kinds[path[0]], path[1])):
                values[:, column] = self._backtest.values[:, columns[path]]
        return values

    def compare(self, scorer: Scorer, scope: Scope, own: dict[Subject, Scored]) -> Scores:
        theirs = scorer.score(self._answers)
        pairs = []
        for subject, scored in theirs.items():
            for place, (measure, other) in enumerate(zip(own[subject].measures, scored.measures, strict=True)):
                chief_standing = _Standing.FAIR_TEST if scored.is_fair else _Standing.ONE_SIDED
                if comparable(measure, other):
                    pairs.append(_Pair(subject, measure, other, _Standing.DETAIL if place else chief_standing))
        if likelihoods := self._likelihoods(scorer):
            pairs.append(_Pair(None, *likelihoods, _Standing.LIKELIHOOD))
        deciding = max((pair.standing for pair in pairs), default=_Standing.DETAIL)
        if deciding is _Standing.DETAIL:
            raise EvidenceError(
                "There is nothing to compare the two models by. They read different sensors, so their likelihoods are "
                "of different things, and they share no forecast or alert whose truth is known. Give `labels`, "
                "`events` or `learn.ends_in`."
            )
        # Each score is one more chance of a lucky verdict, so they share the risk.
        risk = RISK / sum(pair.standing is deciding for pair in pairs)
        comparisons = [pair.compared(risk) | {"decides": pair.standing is deciding} for pair in pairs]
        return {
            "model": self._config.model.label,
            "verdict": overall([each for each in comparisons if each["decides"]]).value,
            "resampled": scope.resampled.value,
            "groups": scope.group_count,
            "comparisons": comparisons,
            **by_kind(theirs),
        }

    def _likelihoods(self, scorer: Scorer) -> tuple[Measure, Measure] | None:
        """Over the slices in which both models took the same readings, but for labelled faults."""
        if _evidence(self._config.model) != _evidence(self._own_config.model):
            return None
        usable = (self._own.readings == self._backtest.readings) & (self._own.readings > 0)
        if self._own.faults is not None:
            usable &= self._own.faults != 1
        column = self._own_config.numbers.index((_LIKELIHOOD,))
        own, other = (
            scorer.mean(_LIKELIHOOD, np.where(usable, values[:, column], np.nan), higher_is_better=True)
            for values in (self._own.values, self._answers.values)
        )
        return (own, other) if comparable(own, other) else None


class _Standing(IntEnum):
    """The verdict rests on the scores of the highest standing that there is."""

    DETAIL = 0
    ONE_SIDED = 1  # a chief score where nothing failed, which favours a model that is blind
    LIKELIHOOD = 2
    FAIR_TEST = 3


class _Pair(NamedTuple):
    subject: Subject | None  # None for the likelihood
    measure: Measure
    other: Measure
    standing: _Standing

    def compared(self, risk: float) -> Scores:
        place = {"of": self.subject and self.subject.kind.value, "name": self.subject and self.subject.name}
        return place | compare(self.measure, self.other, risk)


def _question(config: Config, kind: Kind, name: str) -> object:
    """States go by their names, since a model with more of them numbers them differently."""
    variables = config.model.variables
    if kind is Kind.VARIABLE:
        return set(variables[name].states)
    if kind is Kind.ALERT:
        subject = config.alerts[name].subject
        return subject.kind == "silent", subject.forecast and subject.forecast.variable
    forecast = config.forecasts[name]
    states = variables[forecast.variable].states
    named = {states[state] for state in forecast.states} or set(states)
    return forecast.variable, forecast.kind, forecast.slices, forecast.level, named


def _evidence(model: Model) -> set[object]:
    """What a model's likelihood is of."""
    sensors = set(model.sensors)
    read = [variable for variable in model.variables.values() if variable.source in sensors and variable.distributions]
    return {(variable.source, variable.feature, frozenset(variable.states)) for variable in read}
