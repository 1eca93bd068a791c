"""`init`: a history in; a model, a config and the evidence for them out."""

import logging
import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from streamdbn.config import Config, Time, build_config
from streamdbn.config.forecasts import read_expected
from streamdbn.documents import merged, validate
from streamdbn.errors import ConfigError
from streamdbn.files.parts import History
from streamdbn.files.playback import Progress, share_of
from streamdbn.files.side_tables import NO_TABLES
from streamdbn.learning.evaluate.options import read_budget
from streamdbn.learning.history.histories import Flags
from streamdbn.learning.history.inputs import no_progress
from streamdbn.learning.reports.units import Units
from streamdbn.learning.select.choices import NONE, Choices, Kind
from streamdbn.learning.select.errors import Errors, errors_in_stream
from streamdbn.learning.select.frame import column_named
from streamdbn.learning.select.healthy import HealthyModel
from streamdbn.learning.select.levels import Calibration, Levels
from streamdbn.learning.select.recipe import Recipe
from streamdbn.learning.select.rehearsal import Firing, Rehearsal, Span, rehearse
from streamdbn.learning.select.survey import Survey, survey
from streamdbn.learning.select.trial import episodes
from streamdbn.model import Model, build_model

log = logging.getLogger("streamdbn")

UNUSUAL = "unusual"
_MOST_SHOWN = 20_000  # slices
_ROUNDS = 3  # of fitting, and leaving out what then looks like a fault


@dataclass(frozen=True)
class Setup:
    """Owns all that `init` has found, from which the three files are written."""

    recipe: Recipe
    sections: dict[str, Any]  # of the config, but for `model`
    config: Config
    survey: Survey
    errors: Errors
    levels: Levels
    suspects: list[Span]  # left out as likely faults
    rehearsal: Rehearsal
    decisions: list[str]

    def is_suspect(self, firing: Firing) -> bool:
        event = firing.event
        return any(span.first <= event.slice <= span.last for span in self._suspects_by_entity.get(event.entity, ()))

    @cached_property
    def _suspects_by_entity(self) -> dict[str, list[Span]]:
        by_entity: dict[str, list[Span]] = {}
        for span in self.suspects:
            by_entity.setdefault(span.entity, []).append(span)
        return by_entity

    @property
    def unusual(self) -> list[Firing]:
        return [firing for firing in self.rehearsal.firings if firing.event.alert == UNUSUAL]

    @property
    def false_alarms(self) -> int:
        """The more of those under held-out weights and those of the finished model."""
        return max(self.levels.false_alarms, sum(not self.is_suspect(firing) for firing in self.unusual))


@dataclass(frozen=True)
class _Calibrated:
    recipe: Recipe
    errors: Errors
    calibration: Calibration
    left_out: Flags


def set_up(history: History, choices: Choices, name: str, progress: Progress) -> Setup:
    """`name` is the model's, and the stem of the topics' names."""
    learns_wear = choices.run_to_failure or history.tables.events is not None
    _check(choices, history, learns_wear)
    log.info("Reading the history.")
    found = survey(history._replace(tables=NO_TABLES), choices, learns_wear, share_of(progress, 0, 0.3))
    choices = _by_variable(choices, found)
    time = validate(Time, found.telemetry.settings["time"], ConfigError)
    budget = read_budget(choices.false_alarms, time) if choices.false_alarms else None

    log.info("Choosing the model.")
    choosing = share_of(progress, 0.3, 0.7)
    chosen = _of_wear(found, history, choices, time, choosing) if learns_wear else _of_health(found, choices, choosing)
    recipe = replace(chosen.recipe, model={**chosen.recipe.model, "name": name})

    log.info("Setting the alert's levels.")
    levels = chosen.calibration.levels(budget, Units(time.slice).period.slices)
    alerts = {UNUSUAL: levels.alert} | ({"silent": {"when": "silent", "after": found.silence}} if found.silence else {})
    sections = merged(_sections(found, recipe), {"alerts": alerts, "kafka": _kafka(name), "surprise": levels.surprise})
    sections = merged(sections, choices.settings)
    model = build_model(recipe.model)
    config = build_config({"model": model, **sections})

    log.info("Replaying the history.")
    suspects = _spans(chosen.errors, chosen.left_out)
    # An alert of silence would have the whole history sorted first.
    levelled = {name: alert for name, alert in config.alerts.items() if not alert.after}
    watching = replace(config, expected=read_expected(True, model))
    shown = _most_telling(chosen, levels)
    rehearsal = rehearse(replace(watching, alerts=levelled), history, shown, share_of(progress, 0.7, 1))
    decisions = [*found.decisions, *recipe.decisions, *_level_decisions(levels, suspects)]
    return Setup(recipe, sections, watching, found, chosen.errors, levels, suspects, rehearsal, decisions)


def _check(choices: Choices, history: History, learns_wear: bool) -> None:
    if choices.run_to_failure and history.tables.events:
        raise ConfigError("--run-to-failure and --events each say when machines failed. Keep one of them.")
    if learns_wear and choices.horizon is None:
        raise ConfigError("Say how far ahead to forecast failures, such as --horizon 14d, or --horizon 125 in slices.")
    if not learns_wear and choices.horizon is not None:
        raise ConfigError("--horizon is for forecasts of failure. Add --run-to-failure or --events, or leave it out.")
    if history.tables.attributes and not history.tables.events:
        raise ConfigError("--attributes say how fast parts wear. Add --events, or leave it out.")
    of_health = {"--lags": choices.lags, "--mode": choices.mode, "--drift": choices.drift}
    if learns_wear and (given := [option for option, value in of_health.items() if value is not None]):
        raise ConfigError(f"{given[0]} is for a history in which nothing is known to have failed. Leave it out.")


def _by_variable(choices: Choices, found: Survey) -> Choices:
    """With variables' names in place of columns'."""
    variables = {field: name for name, field in found.fields.items() if name in found.telemetry.columns}

    def named(column: str, option: str) -> str:
        return column if column == NONE else variables[column_named(column, variables, option)]

    return replace(
        choices,
        kinds={named(column, "--kind"): kind for column, kind in choices.kinds.items()},
        mode=choices.mode and named(choices.mode, "--mode"),
        drift=choices.drift and [named(column, "--drift") for column in choices.drift],
    )


def _of_health(found: Survey, choices: Choices, progress: Progress) -> _Calibrated:
    healthy = HealthyModel(found.telemetry, choices)
    left_out = np.zeros(len(found.telemetry.histories.numbers), bool)
    for done in range(_ROUNDS):
        fit = healthy.fit(left_out, share_of(progress, done / _ROUNDS, (done + 1) / _ROUNDS))
        calibration = _calibration(found, build_model(fit.recipe.model), fit.errors, choices)
        if choices.all_healthy or done == _ROUNDS - 1:
            break
        suspects = calibration.suspects(left_out)
        if not suspects.any():
            break
        if not left_out.any():
            suspects = _whole_faults(found, healthy, suspects, choices)
        left_out = left_out | suspects
    return _Calibrated(fit.recipe, fit.errors, calibration, left_out)


def _whole_faults(found: Survey, healthy: HealthyModel, edges: Flags, choices: Choices) -> Flags:
    """A model that has learned from a long fault follows it, and is surprised only by its start and its end.

    One that does not look back sees what lies between.
    """
    nothing = np.zeros_like(edges)
    still = healthy.fit(nothing, no_progress, looks_back=False)
    errors = replace(still.errors, drifting=frozenset())
    whole = _calibration(found, build_model(still.recipe.model), errors, choices).suspects(nothing)
    faults = edges.copy()
    for start, end in episodes(whole, errors.ages):
        if len(episodes(edges[start:end], errors.ages[start:end])) > 1:
            faults[start:end] = True
    return faults


def _of_wear(found: Survey, history: History, choices: Choices, time: Time, progress: Progress) -> _Calibrated:
    try:
        horizon = time.count_slices("--horizon", str(choices.horizon), round_up=True)
    except ValueError as error:
        raise ConfigError(str(error)) from None
    if horizon < 1:
        raise ConfigError(f"--horizon {choices.horizon} is less than a slice. Give a longer one.")
    if choices.run_to_failure:
        from streamdbn.learning.select.wear import choose_wear

        recipe = choose_wear(found.telemetry, horizon, share_of(progress, 0, 0.9))
    else:
        from streamdbn.learning.select.components import choose_components

        recipe = choose_components(found.telemetry, history.tables, horizon, share_of(progress, 0, 0.9))
    model = build_model(recipe.model)
    sensors = [name for name in found.telemetry.names(Kind.CONTINUOUS, Kind.COARSE) if _has_density(model, name)]
    sections = _sections(found, recipe) | {"forecasts": {}, "alerts": {}, "publish": {"expected": sensors}}
    errors = errors_in_stream(build_config({"model": model, **sections}), history, share_of(progress, 0.9, 1))
    left_out = np.zeros(len(errors.ages), bool)
    calibration = _calibration(found, model, errors, choices)
    if not choices.all_healthy and (left_out := calibration.suspects(left_out)).any():
        calibration = _calibration(found, model, errors.without(left_out), choices)
    return _Calibrated(recipe, errors, calibration, left_out)


def _has_density(model: Model, name: str) -> bool:
    return name in model.variables and bool(model.variables[name].densities)


def _calibration(found: Survey, model: Model, errors: Errors, choices: Choices) -> Calibration:
    return Calibration(model, errors, choices.normal, fine=found.telemetry.names(Kind.CONTINUOUS))


def _sections(found: Survey, recipe: Recipe) -> dict[str, Any]:
    """Those that read the history, and the recipe's. `input` maps just the variables that the model has."""
    sections = merged(found.telemetry.settings, recipe.sections)
    mapping = dict(sections.pop("input", {}))
    sources = dict(mapping.pop("variables", {}))
    for name, source in recipe.sections.get("input", {}).get("variables", {}).items():
        sources[name] = _derived_source(found, name, source)
    if used := {name: source for name, source in sources.items() if name in recipe.model["variables"]}:
        mapping["variables"] = used
    return sections | ({"input": mapping} if mapping else {})


def _derived_source(found: Survey, name: str, source: dict[str, Any]) -> dict[str, Any]:
    """Bands were found among a column's readings, so they need its conversions, and must pass over its sentinels."""
    origin = source.get("field", name)
    if origin not in found.telemetry.columns:
        return source
    given = found.telemetry.settings.get("input", {}).get("variables", {}).get(origin, {})
    reading = dict(given) if isinstance(given, dict) else {"field": given}
    if name != found.fields[origin]:
        reading.setdefault("field", found.fields[origin])
    derived = reading | {key: value for key, value in source.items() if key != "field"}
    if sentinels := found.telemetry.columns[origin].sentinels:
        spellings = [text for value in sentinels for text in (f"{value:.10g}", repr(value))]
        derived["labels"] = dict.fromkeys(spellings) | derived.get("labels", {})
    return derived


def _kafka(name: str) -> dict[str, str]:
    app = re.sub(r"[^A-Za-z0-9_-]+", "-", name).strip("-")[:100] or "plant"
    return {"brokers": "localhost:9092", "app": app, "input": f"{app}.evidence", "output": f"{app}.posteriors"}


def _spans(errors: Errors, rows: Flags) -> list[Span]:
    histories = errors.histories
    owners = histories.owners
    return [
        Span(histories.entities[owners[start]], int(histories.numbers[start]), int(histories.numbers[end - 1]))
        for start, end in episodes(rows, errors.ages).tolist()
    ]


def _most_telling(chosen: _Calibrated, levels: Levels) -> Span:
    """The slices round the longest suspected fault, or else round the highest score."""
    histories = chosen.errors.histories
    suspects = episodes(chosen.left_out, chosen.errors.ages)
    row = suspects[np.diff(suspects).argmax(), 0] if len(suspects) else levels.scores.argmax()
    owner = histories.owners[row]
    first = max(histories.starts[owner], row - _MOST_SHOWN // 2)
    last = min(histories.starts[owner + 1], first + _MOST_SHOWN) - 1
    return Span(histories.entities[owner], int(histories.numbers[first]), int(histories.numbers[last]))


def _level_decisions(levels: Levels, suspects: list[Span]) -> list[str]:
    decisions = [
        "Each machine learns its own normal as it runs, starting from the fleet's (--normal)."
        if levels.own_sensors
        else "Machines are not seen to differ, so one normal holds for all, until a reset (--normal).",
        f"The alert {UNUSUAL} fires at a score of {levels.alert['raise']:g} (--false-alarms).",
    ]
    if suspects:
        stretches = (
            "1 stretch looks like a fault, and was"
            if len(suspects) == 1
            else f"{len(suspects)} stretches look like faults, and were"
        )
        decisions.append(f"{stretches} not learned from (--all-healthy).")
    return decisions
