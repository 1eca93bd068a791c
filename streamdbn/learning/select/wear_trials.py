"""Fits candidate models of wear, and scores them on lives that they have not seen."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from streamdbn.arrays import Floats, Ints
from streamdbn.config.learning import Learn
from streamdbn.learning.evaluate.evaluation import evaluate
from streamdbn.learning.fit.fitting import fit_histories
from streamdbn.learning.history.histories import Histories
from streamdbn.learning.select.wear_conditions import Conditions
from streamdbn.learning.select.wear_curves import Curves, Shape, fit_curves
from streamdbn.learning.select.wear_model import Choice, Draft
from streamdbn.learning.select.wear_signs import Signs
from streamdbn.model.loading import build_model, build_outline

_FOLDS = 3
_ENOUGH_HELD_OUT = 48  # lives; no more folds are run once so many have been scored
_TRIAL_ITERATIONS = 6
_TRIAL_SLICES = 20_000  # that one candidate is fitted to, and scored on, in a fold
_FINAL_ITERATIONS = 25
_FINAL_SLICES = 200_000
_FEWEST_LIVES = 6  # that a limit on slices leaves
_MOST_SCORED = 400  # slices of a usual life. A longer one is read less often.


def learn_section(wear: str) -> dict[str, Any]:
    return {"ends_in": {wear: 1}, "restarts": 1, "iterations": _FINAL_ITERATIONS, "tolerance": 0.0001}


def life_forecast(wear: str, horizon: int) -> dict[str, Any]:
    return {"variable": wear, "until_above": 1, "cap": horizon}


@dataclass(frozen=True)
class _Part:
    """Some of the lives, with the curves that have been fitted to them so far."""

    histories: Histories
    signs: Signs
    fitted: dict[Shape, Curves] = field(default_factory=dict)

    def curves(self, shape: Shape) -> Curves:
        if shape not in self.fitted:
            self.fitted[shape] = fit_curves(shape, self.signs, self.histories)
        return self.fitted[shape]


class Trials:
    """Owns the folds, and each candidate's error on them. An error is the RMSE of the capped life, in slices."""

    def __init__(
        self, histories: Histories, signs: Signs, conditions: Conditions, taken: list[str], horizon: int
    ) -> None:
        columns = {name: histories.columns[name] for name in signs.names}
        columns |= {each.name: each.readings for each in conditions.all}
        likelihoods = {each.name: np.zeros((0, len(each.states))) for each in conditions.regimes}
        self._histories = replace(histories, columns=columns, likelihoods=likelihoods)
        self._signs = signs
        self._conditions = conditions
        self._taken = taken
        self._horizon = horizon
        self._whole = self._part(self._at_most(np.arange(len(histories.entities)), _FINAL_SLICES))
        self._training: list[_Part] = []
        self._held_out: list[Histories] = []
        self._others: list[Floats] = []  # the lengths of all the lives that are not held out
        # Each fold gets its share of short lives and of long ones.
        by_length = np.argsort(histories.lengths, kind="stable")
        folds = _FOLDS if len(by_length) > 2 * _FOLDS else len(by_length)
        for fold in np.roll(np.arange(folds), -1):
            held_out = np.sort(by_length[fold::folds])
            others = np.setdiff1d(by_length, held_out)
            self._training.append(self._part(self._at_most(others, _TRIAL_SLICES)))
            self._held_out.append(self._histories.select(self._at_most(held_out, _TRIAL_SLICES)))
            self._others.append(histories.lengths[others].astype(float))
            if self.lives_held_out >= _ENOUGH_HELD_OUT:
                break
        self.errors: dict[Choice, float] = {}

    @property
    def lives_held_out(self) -> int:
        return sum(len(each.entities) for each in self._held_out)

    def _at_most(self, lives: Ints, slices: int) -> Ints:
        count = max(int(slices / self._histories.lengths[lives].mean()), _FEWEST_LIVES)
        return np.sort(np.random.default_rng(0).permutation(lives)[:count])

    def _part(self, lives: Ints) -> _Part:
        rows = np.isin(self._histories.owners, lives)
        return _Part(self._histories.select(lives), replace(self._signs, values=self._signs.values[rows]))

    def _draft(self, choice: Choice, part: _Part) -> Draft:
        return Draft(choice, part.curves(choice.shape), part.signs, self._conditions, self._taken)

    def curves(self, shape: Shape) -> Curves:
        """Of all the lives."""
        return self._whole.curves(shape)

    def draft(self, choice: Choice) -> Draft:
        """From all the lives."""
        return self._draft(choice, self._whole)

    def fitted(self, draft: Draft) -> dict[str, Any]:
        """To all the lives."""
        return _fitted(draft, self._whole.histories, _FINAL_ITERATIONS)

    def error(self, choice: Choice) -> float:
        if choice not in self.errors:
            squares = []
            for training, held_out in zip(self._training, self._held_out, strict=True):
                draft = self._draft(choice, training)
                squares.append(self._score(_fitted(draft, training.histories, _TRIAL_ITERATIONS), draft.wear, held_out))
            self.errors[choice] = self._pooled(squares)
        return self.errors[choice]

    def _pooled(self, squares: list[float]) -> float:
        return float(np.sqrt(np.average(squares, weights=[len(self._scored(each)) for each in self._held_out])))

    def _scored(self, histories: Histories) -> Ints:
        """The rows that are read. Each life's first and last are among them."""
        stride = -(-int(np.median(self._histories.lengths)) // _MOST_SCORED)
        left = _slices_left(histories)
        read = ~np.isnan([histories.columns[name] for name in self._signs.names]).all(axis=0)
        counts = np.cumsum(read)
        return np.flatnonzero(read & ((counts % stride == 0) | (left == 0) | (histories.ages == 0)))

    def _score(self, model: dict[str, Any], wear: str, histories: Histories) -> float:
        """The mean square of the error, from the production operator."""
        rows = self._scored(histories)
        columns: dict[str, Any] = {name: values[rows] for name, values in histories.columns.items()}
        for each in self._conditions.regimes:
            columns[each.name] = [None if np.isnan(code) else each.states[int(code)] for code in columns[each.name]]
        columns |= {"entity": histories.owners[rows], "time": histories.ages[rows]}
        config = {
            "model": build_model(model),
            "time": {"slice": "step"},
            "learn": learn_section(wear),
            "publish": {"variables": []},
            "forecasts": {"life": life_forecast(wear, self._horizon)},
        }
        return float(evaluate(config, columns).scores["forecasts"]["life"]["rmse"] ** 2)

    def constant_error(self) -> float:
        """Of always giving the same answer."""
        truths = [np.minimum(_slices_left(each)[self._scored(each)], self._horizon) for each in self._held_out]
        return float(np.concatenate(truths).std())

    def age_error(self) -> float:
        """Of giving the mean life that other machines had left at that age."""
        squares = []
        for lengths, held_out in zip(self._others, self._held_out, strict=True):
            rows = self._scored(held_out)
            ages, places = np.unique(held_out.ages[rows], return_inverse=True)
            answers = np.array([_usual_life_left(lengths, age, self._horizon) for age in ages])
            truth = np.minimum(_slices_left(held_out)[rows], self._horizon)
            squares.append(float(np.mean((answers[places] - truth) ** 2)))
        return self._pooled(squares)


def _usual_life_left(lengths: Floats, age: int, horizon: int) -> float:
    left = lengths[lengths > age] - 1 - age
    return float(np.minimum(left, horizon).mean()) if len(left) else 0.0


def _slices_left(histories: Histories) -> Ints:
    return histories.lengths[histories.owners] - 1 - histories.ages


def _fitted(draft: Draft, histories: Histories, iterations: int) -> dict[str, Any]:
    learn = Learn.model_validate(learn_section(draft.wear) | {"iterations": iterations})
    failed = np.ones(len(histories.entities), bool)
    fitted = fit_histories(build_outline(draft.document), learn, histories, failed, deployed=False)
    return draft.finished(fitted.document)
