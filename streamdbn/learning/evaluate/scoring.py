"""Sets each posterior, forecast and alert of a backtest against the truth."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamdbn.arrays import Floats, Ints
from streamdbn.config import Config
from streamdbn.config.forecasts import Forecast
from streamdbn.errors import EvidenceError, listed
from streamdbn.learning.evaluate.alert_scores import AlertScorer, suggest
from streamdbn.learning.evaluate.backtest import Backtest
from streamdbn.learning.evaluate.report import LifeSamples, Report, Samples
from streamdbn.learning.evaluate.scores import Scores, score_lives, score_states
from streamdbn.learning.evaluate.truth import Truth


class Scoring:
    """Turns one backtest into a report, and gathers the samples for its plots on the way."""

    def __init__(self, config: Config, backtest: Backtest, truth: Truth, at_last: bool) -> None:
        """With `at_last`, forecasts are also scored at the last slice of each history alone."""
        self._config = config
        self._backtest = backtest
        self._truth = truth
        self._at_last = at_last
        self._samples = Samples(lives={}, leads={})

    def report(
        self, tried: Mapping[str, list[Any]], budget: float | None, early: int | None, folds: int | None
    ) -> Report:
        """`tried` has the entries that ran for each alert, its own first."""
        config = self._config
        histories = self._backtest.histories
        variables = {name: self._variable(name) for name in config.published}
        forecasts = {name: self._forecast(name, forecast) for name, forecast in config.forecasts.items()}
        alerts = {}
        column = 0
        for name, entries in tried.items():
            alerts[name] = self._alert(name, column, entries[1:], budget, early)
            column += len(entries)
        if not (any(variables.values()) or any(forecasts.values()) or alerts):
            raise EvidenceError(
                f"There is nothing to score {listed([*variables, *forecasts]) or 'the model'} against. Give the "
                "history a column with a variable's true state; or set `learn.ends_in` for runs that ended in "
                "failure, and add a forecast of that state."
            )
        silent = [name for name in config.alerts if name not in tried]
        scores = {
            "model": config.model.name if folds else config.model.label,
            "folds": folds,
            "histories": len(histories.entities),
            "slices": len(histories.numbers),
            "withheld": list(histories.columns),
            "unscored": [name for name, found in (variables | forecasts).items() if not found] + silent,
            "variables": {name: found for name, found in variables.items() if found},
            "forecasts": {name: found for name, found in forecasts.items() if found},
            "alerts": alerts,
        }
        return Report(scores, self._samples)

    def _published(self, *start: str) -> Floats:
        """[rows, the numbers under these keys of a posterior record]"""
        return self._backtest.values[:, [path[:2] == start for path in self._config.numbers]]

    def _variable(self, name: str) -> Scores | None:
        states = self._truth.states(name)
        return None if states is None else score_states(self._published("posterior", name), states)

    def _forecast(self, name: str, forecast: Forecast) -> Scores | None:
        happened = self._outcomes(forecast)
        if happened is None:
            return None
        said = self._published("forecast", name)
        if forecast.is_chance:
            said = np.c_[1 - said, said]
        score = score_lives if forecast.kind == "until" else score_states
        found = score(said, happened)
        if not found:
            return None
        last = self._last_published() if self._at_last else np.zeros(0, np.int64)
        if forecast.kind == "until":
            self._samples.lives[name] = LifeSamples(said, happened, marked=last)
        if at_last := score(said[last], happened[last]):
            found["last_slice"] = at_last
        return found

    def _outcomes(self, forecast: Forecast) -> Floats | None:
        slices = np.inf if forecast.slices is None else forecast.slices
        if forecast.kind == "ahead":
            return self._truth.states(forecast.variable, int(slices))
        if (wait := self._truth.wait(forecast)) is None:
            return None
        if forecast.is_chance:
            return wait.within(slices)
        return np.where(wait.known_for(slices), np.minimum(wait.until, slices), np.nan)

    def _last_published(self) -> Ints:
        """The last row of each history for which something was published."""
        published = np.flatnonzero(~np.isnan(self._backtest.values[:, 0]))
        return published.compress(np.diff(self._backtest.histories.owners[published], append=-1) != 0)

    def _alert(self, name: str, column: int, others: list[Any], budget: float | None, early: int | None) -> Scores:
        histories = self._backtest.histories
        firing = self._backtest.firing
        scorer = AlertScorer(self._config.alerts[name], histories, self._truth, early)
        found = {"window": scorer.window, **scorer.score(firing[:, column]), "baseline": scorer.baseline()}
        self._samples.leads[name] = scorer.leads(firing[:, column])
        if budget is None or not scorer.can_budget:
            return found
        levels = [
            {"raise": entry["raise"], "clear": entry["clear"], **scorer.score(firing[:, k])}
            for k, entry in enumerate(others, column + 1)
        ]
        allowed = budget * len(histories.numbers)
        return found | {"allowed": allowed, "suggested": suggest(levels, allowed), "levels": levels}
