"""`init --run-to-failure`: chooses and fits a model of wear, from histories that each end in a failure."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from streamdbn.errors import EvidenceError, listed
from streamdbn.files.playback import Progress
from streamdbn.learning.history.inputs import no_progress
from streamdbn.learning.select.recipe import Recipe
from streamdbn.learning.select.telemetry import Telemetry
from streamdbn.learning.select.wear_conditions import Conditions, find_conditions
from streamdbn.learning.select.wear_curves import Shape
from streamdbn.learning.select.wear_model import Choice, Draft
from streamdbn.learning.select.wear_signs import Signs, find_signs
from streamdbn.learning.select.wear_trials import Trials, learn_section, life_forecast

FEWEST_LIVES = 4
SHORTEST_LIFE = 6  # slices

_MOST_OF_BASELINE = 0.9  # of the error of the better baseline, for a model to be worth writing
_WORTH_MORE = 0.98  # of the best error so far, for a candidate to replace that one
_MOST_MODES = 3
_LONGEST_WARNING = 0.15  # share of the median life
_HOLD = 3
_TRIALS_SHARE = 0.7  # of the progress shown
_USUAL_TRIALS = 7


def choose_wear(telemetry: Telemetry, horizon: int, progress: Progress = no_progress) -> Recipe:
    """`horizon` is in slices. Raises `EvidenceError` if no model foresees the failures better than age does."""
    lengths = telemetry.histories.lengths
    usable = np.flatnonzero(lengths >= SHORTEST_LIFE)
    if len(usable) < FEWEST_LIVES:
        raise EvidenceError(
            f"Learning how machines wear needs at least {FEWEST_LIVES} histories of {SHORTEST_LIFE} slices or more "
            f"that end in failure, and this has {len(usable)}. Give more, or check the entity's column and the slice. "
            "Or leave out `--run-to-failure`, to be alerted to unusual readings."
        )
    telemetry = replace(telemetry, histories=telemetry.histories.select(usable))
    conditions = find_conditions(telemetry)
    signs = find_signs(conditions, telemetry.histories)
    if not signs.worn.any():
        raise EvidenceError(
            f"No sensor reads differently at the end of these {len(usable):,} histories than at their start, so none "
            "shows wear. Check that each history ends at a failure. Or leave out `--run-to-failure`, to be alerted to "
            "unusual readings."
        )
    trials = Trials(telemetry.histories, signs, conditions, [*telemetry.columns, *telemetry.header], horizon)
    choice = _best_choice(trials, progress)
    _refuse_useless(trials, choice)
    draft = trials.draft(choice)
    model = telemetry.with_sentinels(trials.fitted(draft))
    progress(1)
    warning = min(horizon, max(round(_LONGEST_WARNING * np.median(lengths[usable])), 1))
    decisions = [*_about_columns(telemetry, conditions, signs), *_about_model(draft, trials, horizon, warning)]
    if short := len(lengths) - len(usable):
        decisions.append(f"{short:,} of the histories had under {SHORTEST_LIFE} slices, and were left out.")
    return Recipe(model, _sections(draft.wear, conditions, horizon, warning), decisions, draft.comments)


def _best_choice(trials: Trials, progress: Progress) -> Choice:
    """Each shape is tried with two modes if it has them. The best is then changed in one way at a time."""

    def better(best: Choice, other: Choice) -> Choice:
        found = other if trials.error(other) < _WORTH_MORE * trials.error(best) else best
        progress(_TRIALS_SHARE * min(len(trials.errors) / _USUAL_TRIALS, 1))
        return found

    def first(shape: Shape) -> Choice:
        curves = trials.curves(shape)
        return Choice(shape, len(curves.modes(2)), own_offsets=bool(curves.own_offsets(curves.builds()).any()))

    best, *others = map(first, Shape)
    for other in others:
        best = better(best, other)
    start = best
    best = better(best, replace(best, rough=True))
    for modes in range(1, len(trials.curves(best.shape).modes(_MOST_MODES)) + 1):
        if modes != start.modes:
            best = better(best, replace(best, modes=modes))
    return better(best, replace(best, own_offsets=False))


def _refuse_useless(trials: Trials, choice: Choice) -> None:
    baselines = {"a constant answer": trials.constant_error(), "age alone": trials.age_error()}
    name = min(baselines, key=baselines.__getitem__)
    if not trials.error(choice) < _MOST_OF_BASELINE * baselines[name]:
        raise EvidenceError(
            f"On {trials.lives_held_out:,} histories that it had not seen, the best model of wear was off by "
            f"{trials.error(choice):,.1f} slices of remaining life, and {name} by {baselines[name]:,.1f}. So it is not "
            "worth running. Try a shorter `--horizon`, since the signs may come late; or give more histories, or other "
            "sensors. Or leave out `--run-to-failure`, to be alerted to unusual readings."
        )


def _sections(wear: str, conditions: Conditions, horizon: int, warning: int) -> dict[str, Any]:
    """A horizon that is much of a life would keep an alert on `fails_soon` firing for most of it."""
    failing: dict[str, Any] = {"when": "fails_soon", "raise": 0.5, "clear": 0.1}
    if warning < horizon:
        failing = {"when": "life", "raise": warning, "clear": min(1.5 * warning, (warning + horizon) / 2)}
    sections = {
        "learn": learn_section(wear),
        "publish": {"variables": [wear]},
        "forecasts": {
            "life": life_forecast(wear, horizon),
            "fails_soon": {"variable": wear, "within": horizon, "above": 1},
        },
        "alerts": {"failing": failing | {"hold": min(_HOLD, max(warning // 5, 1))}},
    }
    if binned := {each.name: {"bins": list(each.bins)} for each in conditions.regimes if each.bins}:
        sections["input"] = {"variables": binned}
    return sections


def _about_columns(telemetry: Telemetry, conditions: Conditions, signs: Signs) -> Iterator[str]:
    for each in conditions.regimes:
        kind = "lies in bands around" if each.bins else "has the states"
        yield f"{each.name} {kind} {listed(each.states, 16)}. Each is an operating condition (--kind, --ignore)."
    if covariates := [each.name for each in conditions.covariates]:
        yield f"The sensors follow {listed(covariates)}, which is allowed for (--kind)."
    worn = [name for name, shows_wear in zip(signs.names, signs.worn, strict=True) if shows_wear]
    yield f"Wear shows in {listed(worn, 24)} (--ignore)."
    used = {*signs.names, *(each.name for each in conditions.all)}
    if unused := [name for name in telemetry.columns if name not in used]:
        yield f"The model of wear has no use for {listed(unused, 12)}."


def _about_model(draft: Draft, trials: Trials, horizon: int, warning: int) -> Iterator[str]:
    yield (
        f"Of {len(trials.errors)} models of wear, the best has damage that {draft.choice.shape.value}"
        f"{', in random steps' if draft.choice.rough else ''}. It has {len(draft.rates.durations)} rates, and hidden "
        f"numbers behind the sensors: {draft.hidden_numbers}."
    )
    yield (
        f"On {trials.lives_held_out:,} histories that it had not seen, its remaining life was off by "
        f"{trials.error(draft.choice):,.1f} slices (RMSE over all slices, capped at {horizon:,} by `--horizon`). "
        f"Age alone was off by {trials.age_error():,.1f}, and a constant answer by {trials.constant_error():,.1f}."
    )
    yield f"`failing` fires when a failure is expected within {warning:,} slices. Change that under `alerts`."
