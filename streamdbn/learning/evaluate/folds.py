"""`--folds`: every slice is answered by a model that was fitted without it."""

from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np

from streamdbn.arrays import Ints
from streamdbn.errors import EvidenceError, counted, listed
from streamdbn.files.playback import Progress, share_of
from streamdbn.learning.evaluate.backtest import Backtest
from streamdbn.learning.evaluate.remaining import Lives, lives_left
from streamdbn.learning.evaluate.rows import entity_numbers, matching_rows
from streamdbn.learning.evaluate.trial import Trial
from streamdbn.learning.fit.fitting import checked_outline, fit_histories, read_without_sentinels
from streamdbn.learning.fit.retraining import is_refit
from streamdbn.learning.history.histories import Flags, Histories, variable_of
from streamdbn.model import Model

_FITTING_SHARE = 0.7  # of a fold's work


class Dealt(StrEnum):
    """What the folds are made of."""

    ENTITIES = "entities"
    TIME = "time"


class Folds(NamedTuple):
    number: int
    dealt: Dealt
    refitted: bool  # whether each started from a fitted model's numbers


def cross_validate(
    trial: Trial, history: Any, count: int, remaining: Lives | None, progress: Progress
) -> tuple[Backtest, Folds]:
    """Each fold's model runs over the whole history, so it comes to its own slices knowing what went before."""
    settings = trial.settings
    outline, histories, _ = read_without_sentinels(settings, checked_outline(settings), history)
    dealt, folds = _deal(histories, count, has_endings=bool(settings.learn.ends_in))
    whole = lives_left(settings.learn, histories, remaining) == 0
    answers: Backtest | None = None
    for fold in range(count):
        advance = share_of(progress, fold / count, (fold + 1) / count)
        held_out = folds == fold
        kept = np.unique(histories.owners[~held_out])
        training = _without_readings(histories, held_out, outline.model).select(kept)
        fitted = fit_histories(outline, settings.learn, training, whole[kept], share_of(advance, 0, _FITTING_SHARE))
        backtest = trial.run(fitted.model, history, share_of(advance, _FITTING_SHARE, 1))
        if answers is None:
            answers = backtest
            # A row that `fit` does not have holds no reading, and any model may answer it.
            answering_folds = np.append(folds, 0)[matching_rows(answers.histories, histories)]
        else:
            answers.take_answers(backtest.answering(answers), answering_folds == fold)
    assert answers is not None
    return answers, Folds(count, dealt, is_refit(outline))


def _deal(histories: Histories, count: int, has_endings: bool) -> tuple[Dealt, Ints]:
    """Also gives each row's fold. Too few entities to go round are cut in time."""
    entities = entity_numbers(histories)
    if entities.max() + 1 >= count:
        return Dealt.ENTITIES, (entities % count)[histories.owners]
    if has_endings:
        return Dealt.TIME, _runs_of_histories(histories, count)[histories.owners]
    return Dealt.TIME, _blocks_of_time(histories, entities[histories.owners], count)


def _runs_of_histories(histories: Histories, count: int) -> Ints:
    """[histories]. A life is kept whole, since how it ended would tell on the part that was held out."""
    lives = len(histories.entities)
    if lives < count:
        raise EvidenceError(
            f"{count} folds need as many entities, or as many lives, and the history has "
            f"{counted(lives, 'life', 'lives')} of {listed(dict.fromkeys(histories.entities), 5)}. Use fewer folds, or "
            "fit on one file and evaluate on another."
        )
    return np.arange(lives) * count // lives


def _blocks_of_time(histories: Histories, entities: Ints, count: int) -> Ints:
    """[rows]. Each entity's blocks have equal shares of its readings, wherever its gaps are."""
    was_read = histories.was_read()
    totals = np.bincount(entities, was_read).astype(int)
    if totals.max() < count:
        raise EvidenceError(
            f"{count} folds need as many entities, or as many slices of one, and the longest has {totals.max()}. Use "
            "fewer folds, or a longer history."
        )
    earlier = was_read.cumsum() - was_read - (totals.cumsum() - totals)[entities]
    blocks: Ints = np.minimum(earlier * count // totals.clip(min=1)[entities], count - 1)
    return blocks


def _without_readings(histories: Histories, rows: Flags, model: Model) -> Histories:
    """The rows stay, as a gap, so the slices after them keep their ages. So do the inputs, which nothing predicts."""
    inputs = {*model.regimes, *model.covariates}
    readings = {name: column for name, column in histories.columns.items() if variable_of(name) not in inputs}
    return histories.updated({name: np.where(rows, np.nan, column) for name, column in readings.items()})
