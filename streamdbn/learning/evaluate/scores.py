"""Scores of probabilities and of lives. Each baseline is the best constant answer, chosen with hindsight."""

import math
from typing import Any

import numpy as np

from streamdbn.arrays import Floats, Ints
from streamdbn.config.forecasts import QUANTILES

Scores = dict[str, Any]

_BINS = 10


def state_losses(probabilities: Floats, states: Floats) -> tuple[Floats, Floats]:
    """Each row's Brier score, and the baseline's. They are NaN where `score_states` leaves the row out."""
    known = ~np.isnan(states) & ~np.isnan(probabilities[:, 0])
    happened = np.equal.outer(states, np.arange(probabilities.shape[1]))
    constant = happened[known].mean(axis=0)
    return np.where(known, _brier(probabilities, happened), np.nan), np.where(known, _brier(constant, happened), np.nan)


def score_states(probabilities: Floats, states: Floats) -> Scores | None:
    """[rows, states] against [rows]. Rows with a NaN on either side are left out."""
    known = ~np.isnan(states) & ~np.isnan(probabilities[:, 0])
    if not known.any():
        return None
    said = probabilities[known]
    happened = np.equal.outer(states[known], np.arange(said.shape[1]))
    # With two states, the second says all there is to say.
    plotted = slice(1 if said.shape[1] == 2 else 0, None)
    return {
        "slices": len(said),
        **_accuracy_and_brier(said, happened),
        "calibration_error": _calibration_error(said, happened),
        "calibration": _calibration(said[:, plotted].ravel(), happened[:, plotted].ravel()),
        "baseline": _accuracy_and_brier(np.broadcast_to(happened.mean(axis=0), said.shape), happened),
    }


def _accuracy_and_brier(said: Floats, happened: Floats) -> Scores:
    return {
        "accuracy": float((said.argmax(axis=1) == happened.argmax(axis=1)).mean()),
        "brier": float(_brier(said, happened).mean()),
    }


def _brier(said: Floats, happened: Floats) -> Floats:
    """Halving the sum over states gives the usual Brier score where there are two."""
    losses: Floats = ((said - happened) ** 2).sum(axis=1) / 2
    return losses


def _bins(probabilities: Floats) -> Ints:
    return np.minimum(probabilities * _BINS, _BINS - 1).astype(int)


def _calibration_error(said: Floats, happened: Floats) -> float:
    """Half the sum over the states. Pooled, their errors would cancel, and unlikely states would dilute the rest."""
    slices, states = said.shape
    cells = _bins(said) + _BINS * np.arange(states)
    gaps = np.bincount(cells.ravel(), (said - happened).ravel())
    return float(np.abs(gaps).sum() / slices / 2)


def _calibration(said: Floats, happened: Floats) -> list[Scores]:
    bins = _bins(said)
    counts = np.bincount(bins).tolist()
    said_sums = np.bincount(bins, said).tolist()
    happened_sums = np.bincount(bins, happened).tolist()
    return [
        {"said": said_sum / count, "happened": happened_sum / count, "count": count}
        for count, said_sum, happened_sum in zip(counts, said_sums, happened_sums, strict=True)
        if count
    ]


def life_losses(said: Floats, lives: Floats) -> tuple[Floats, Floats]:
    """Each row's squared error, and the baseline's. They are NaN where `score_lives` leaves the row out."""
    known = np.isfinite(lives) & ~np.isnan(said[:, 0])
    lives = np.where(known, lives, np.nan)
    return (said[:, 0] - lives) ** 2, (lives[known].mean() - lives) ** 2


def score_lives(said: Floats, lives: Floats) -> Scores | None:
    """[rows, (mean, p05, p50, p95)] against [rows]. An error is None if some forecast was of an endless life."""
    known = np.isfinite(lives) & ~np.isnan(said[:, 0])
    if not known.any():
        return None
    said = said[known]
    lives = lives[known]
    constant = np.r_[lives.mean(), np.quantile(lives, list(QUANTILES.values()), method="inverted_cdf")]
    return {"slices": len(lives), **_errors(said, lives), "baseline": _errors(constant[None], lives)}


def _errors(said: Floats, lives: Floats) -> Scores:
    mean, low, _, high = said.T
    with np.errstate(invalid="ignore"):
        found = {
            "rmse": np.sqrt(((mean - lives) ** 2).mean()),
            "mae": np.abs(mean - lives).mean(),
            "bias": (mean - lives).mean(),
            "coverage": ((low <= lives) & (lives <= high)).mean(),
            "width": (high - low).mean(),
        }
    return {key: float(value) if math.isfinite(value) else None for key, value in found.items()}
