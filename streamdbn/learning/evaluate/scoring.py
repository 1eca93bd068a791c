"""Sets posteriors, forecasts and alerts against the truth."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np

from streamdbn.arrays import Floats, Ints
from streamdbn.config import Config
from streamdbn.config.forecasts import Forecast
from streamdbn.learning.evaluate.alert_scores import scorer_for
from streamdbn.learning.evaluate.comparison import Measure, comparable, compare
from streamdbn.learning.evaluate.levels import suggest
from streamdbn.learning.evaluate.options import Terms
from streamdbn.learning.evaluate.samples import AlertSamples, LifeSamples
from streamdbn.learning.evaluate.scope import Scope
from streamdbn.learning.evaluate.scores import Scores, life_losses, score_lives, score_states, state_losses
from streamdbn.learning.evaluate.truth import Truth
from streamdbn.learning.history.histories import Flags

_BASELINE_NAME = "the best constant answer"


class Kind(StrEnum):
    """Of a thing that is scored. Each is a key of the JSON."""

    VARIABLE = "variables"
    FORECAST = "forecasts"
    ALERT = "alerts"


class Subject(NamedTuple):
    kind: Kind
    name: str


@dataclass(frozen=True)
class Answers:
    """What one model said, in the rows of the truth."""

    values: Floats  # [rows, the config's numbers]
    firing: dict[str, Flags]  # by alert: [rows, the alert and then its other levels]
    other_levels: dict[str, list[Any]] = field(default_factory=dict)  # by alert: their entries in the config


class Scored(NamedTuple):
    scores: Scores
    measures: list[Measure]  # the first is the one that a verdict rests on
    is_fair: bool  # whether the truth varied, so that a model that never warns cannot come out best
    samples: LifeSamples | AlertSamples | None = None


def by_kind(found: dict[Subject, Scored]) -> Scores:
    """As in the JSON."""
    return {kind.value: {key.name: each.scores for key, each in found.items() if key.kind is kind} for kind in Kind}


class Scorer:
    """Owns the truth and the terms, and scores any model's answers by them."""

    def __init__(self, config: Config, truth: Truth, scope: Scope, terms: Terms, at_last: bool) -> None:
        """With `at_last`, forecasts are also scored at the last slice of each history alone."""
        self._config = config
        self._truth = truth
        self._scope = scope
        self._terms = terms
        self._at_last = at_last

    def score(self, answers: Answers) -> dict[Subject, Scored]:
        """It leaves out what has no truth."""
        found: dict[Subject, Scored | None] = {}
        for name in self._config.published:
            found[Subject(Kind.VARIABLE, name)] = self._variable(name, answers)
        for name, forecast in self._config.forecasts.items():
            found[Subject(Kind.FORECAST, name)] = self._forecast(name, forecast, answers)
        for name in answers.firing:
            found[Subject(Kind.ALERT, name)] = self._alert(name, answers)
        return {subject: scored for subject, scored in found.items() if scored}

    def mean(self, key: str, amounts: Floats, higher_is_better: bool = False, rooted: bool = False) -> Measure:
        """Over the rows that are not NaN."""
        known = ~np.isnan(amounts)
        sums = self._scope.totals(np.where(known, amounts, 0))
        return Measure(key, sums, self._scope.totals(known), higher_is_better, rooted)

    def _said(self, answers: Answers, *start: str) -> Floats:
        """[rows, the numbers under these keys of a posterior record], or NaN in a row that is not scored."""
        said = answers.values[:, [path[:2] == start for path in self._config.numbers]]
        said[~self._scope.scored] = np.nan
        return said

    def _variable(self, name: str, answers: Answers) -> Scored | None:
        states = self._truth.states(name)
        return None if states is None else self._states(self._said(answers, "posterior", name), states)

    def _states(self, said: Floats, states: Floats) -> Scored | None:
        if not (scores := score_states(said, states)):
            return None
        own, constant = (self.mean("brier", losses) for losses in state_losses(said, states))
        return _beside_constant(scores, own, constant)

    def _lives(self, said: Floats, lives: Floats, marked: Ints) -> Scored | None:
        if not (scores := score_lives(said, lives)):
            return None
        own, constant = (self.mean("rmse", losses, rooted=True) for losses in life_losses(said, lives))
        return _beside_constant(scores, own, constant)._replace(samples=LifeSamples(said, lives, marked))

    def _forecast(self, name: str, forecast: Forecast, answers: Answers) -> Scored | None:
        happened = self._outcomes(forecast)
        if happened is None:
            return None
        said = self._said(answers, "forecast", name)
        if forecast.is_chance:
            said = np.c_[1 - said, said]
        last = self._last_said(said) if self._at_last else np.zeros(0, np.int64)
        if forecast.kind == "until":
            scored = self._lives(said, happened, marked=last)
            at_last = score_lives(said[last], happened[last])
        else:
            scored = self._states(said, happened)
            at_last = score_states(said[last], happened[last])
        if scored and at_last:
            scored.scores["last_slice"] = at_last
        return scored

    def _outcomes(self, forecast: Forecast) -> Floats | None:
        slices = np.inf if forecast.slices is None else forecast.slices
        if forecast.kind == "ahead":
            return self._truth.states(forecast.variable, int(slices))
        if (wait := self._truth.wait(forecast)) is None:
            return None
        if forecast.is_chance:
            return wait.within(slices)
        return np.where(wait.known_for(slices), np.minimum(wait.until, slices), np.nan)

    def _last_said(self, said: Floats) -> Ints:
        """The last row of each history for which something was published."""
        rows = np.flatnonzero(~np.isnan(said[:, 0]))
        return rows.compress(np.diff(self._truth.histories.owners[rows], append=-1) != 0)

    def _alert(self, name: str, answers: Answers) -> Scored:
        alert = self._config.alerts[name]
        scorer = scorer_for(alert, self._config, self._truth, self._scope, self._terms)
        on, *at_other_levels = answers.firing[name].T
        measures = scorer.measures(on)
        scores = scorer.description() | scorer.score(on) | {"baseline": None}
        if baseline := scorer.baseline():
            comparison = _compared(measures[0], scorer.measures(baseline.on)[0]) if scorer.is_fair else None
            scores["baseline"] = baseline.description | scorer.score(baseline.on) | {"comparison": comparison}
        # Nothing says when a surprise is right, so each one counts against a budget.
        can_budget = "events" in scores or alert.subject.forecast is None
        if self._terms.budget is not None and can_budget and name in answers.other_levels:
            levels = [
                {"raise": entry["raise"], "clear": entry["clear"], **scorer.score(then_on)}
                for entry, then_on in zip(answers.other_levels[name], at_other_levels, strict=True)
            ]
            allowed = self._terms.budget * int(scorer.exposure.sum())
            scores |= {"allowed": allowed, "suggested": suggest(levels, allowed), "levels": levels}
        watched = None
        if alert.subject.kind == "surprise":
            watched = answers.values[:, self._config.numbers.index(alert.subject.path)]
        return Scored(scores, measures, scorer.is_fair, AlertSamples(on, scorer.leads(on), watched, alert.raise_at))


def _beside_constant(scores: Scores, own: Measure, constant: Measure) -> Scored:
    is_fair = constant.value > 0
    scores["baseline"] |= {"name": _BASELINE_NAME, "comparison": _compared(own, constant) if is_fair else None}
    return Scored(scores, [own], is_fair)


def _compared(own: Measure, baseline: Measure) -> Scores | None:
    return compare(own, baseline) if comparable(own, baseline) else None
