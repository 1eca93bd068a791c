"""`init --events`: a model of each component's wear, with its forecasts and its alert."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from streamdbn.arrays import Floats, Ints
from streamdbn.config import Input, Time
from streamdbn.config.files import File
from streamdbn.config.learning import Learn
from streamdbn.documents import validate
from streamdbn.durations import DAY, format_duration
from streamdbn.errors import ConfigError, EvidenceError, counted, listed
from streamdbn.files.attributes import AttributeTable
from streamdbn.files.events import WHOLE, Event, EventTable, Span
from streamdbn.files.playback import Progress, share_of
from streamdbn.files.side_tables import Tables
from streamdbn.learning.fit.fitting import Fitted, fit_histories
from streamdbn.learning.history.histories import Histories
from streamdbn.learning.history.lives import with_events
from streamdbn.learning.reports.units import Units
from streamdbn.learning.select import components_factors as factors
from streamdbn.learning.select import components_trials as trials
from streamdbn.learning.select.choices import Kind
from streamdbn.learning.select.components_factors import Factor
from streamdbn.learning.select.components_model import FAILED, Design, Mode, ModelWriter, affordable
from streamdbn.learning.select.components_signs import SignFinder, Signs, means_by
from streamdbn.learning.select.components_trials import Trial
from streamdbn.learning.select.names import unused_name
from streamdbn.learning.select.recipe import Recipe
from streamdbn.learning.select.telemetry import Telemetry
from streamdbn.model import Model
from streamdbn.model.components import regime_of
from streamdbn.model.loading import build_outline

MOST_COMPONENTS = 30
_MACHINE = "machine"  # the one component of a table that names none
_MOST_ROWS = 300_000  # beyond which the model is chosen on a sample of the machines
_FOLDS = 3
_TRIAL_ITERATIONS = 6
_FINAL_ITERATIONS = 12
_LEARN = {"prior": 0.1, "tolerance": 1e-4}
_FEWEST_FOR_FACTORS = 15  # failures of a component
_LEAST_MODE_SHARE = 0.1  # of some sensor's variance
_LIFE_HORIZONS = 8  # the cap of a remaining life
_WORK_ORDER_DELAY = 14 * DAY
_MOST_OPEN_SLICES = 1000


def choose_components(telemetry: Telemetry, tables: Tables, horizon: int, progress: Progress) -> Recipe:
    """`telemetry` has a row for each empty slice too, and was read without the tables. `horizon` is in slices."""
    plant = _Plant(telemetry, tables, horizon)
    histories = plant.histories
    signs = plant.find_signs(histories)
    if not signs.wear_slices:
        raise EvidenceError(
            f"No sensor moves before a failure of {listed(plant.design.chains)} and returns after it, so nothing "
            "would warn of one. Check that the events' times are those of the repairs; add a longer history or other "
            "sensors; or leave out --events, for alerts of unusual readings alone."
        )
    progress(0.1)
    plant.choose_factors(signs, share_of(progress, 0.1, 0.3))
    held_out = plant.cross_validate(signs.wear_slices, share_of(progress, 0.3, 0.7))
    writer = ModelWriter(plant.design, signs, histories)
    document = writer.document(signs.responses)
    fitted = plant.fit(document, signs, plant.histories, _FINAL_ITERATIONS, share_of(progress, 0.7, 1))
    model = telemetry.with_sentinels(fitted.document)
    return Recipe(model, plant.sections(held_out), list(plant.decisions(signs, held_out)), writer.comments)


class _Plant:
    """Owns the histories with their events and attributes, and the design as far as it has been decided."""

    def __init__(self, telemetry: Telemetry, tables: Tables, horizon: int) -> None:
        assert tables.events
        self._telemetry = telemetry
        self._horizon = horizon
        self._time = validate(Time, telemetry.settings["time"], ConfigError)
        self._input = validate(Input, telemetry.settings.get("input", {}), ConfigError)
        self._sensors = telemetry.names(Kind.CONTINUOUS, Kind.COARSE)
        file = validate(File, telemetry.settings.get("file", {}), ConfigError)
        table = EventTable(tables.events, self._time, file, self._input, components=None)
        spans = self._spans(telemetry.histories)
        events = _of_components(table.within(spans), table.name)
        self._prefixed = any(event.component for event in table.events)
        self.histories = _sampled(with_events(telemetry.histories, events, self._time))
        taken = set(telemetry.columns)
        chains = {part: unused_name(f"{part}_wear", taken) for part in sorted(self.histories.renewals)}
        self.design = Design(chains, taken | set(chains.values()), self._mode())
        self._attributes: list[Factor] = []
        if tables.attributes:
            attributes = AttributeTable(tables.attributes, self._input)
            attributes.name_mismatches(spans)
            for factor, states in factors.attribute_factors(attributes, self.histories, self.design.taken):
                self._attributes.append(factor)
                self.histories = self.histories.updated({factor.name: states})

    def _spans(self, histories: Histories) -> dict[str, Span]:
        length = self._time.slice or 1
        times = histories.numbers * length + self._time.offset
        reports = np.bincount(histories.owners, histories.was_read()).astype(int)
        spans: dict[str, Span] = {}
        for history, entity in enumerate(histories.entities):
            start, end = histories.starts[history : history + 2]
            before = spans.get(entity, Span(int(times[start]), 0, 0))
            spans[entity] = Span(before.first, int(times[end - 1]), before.reports + int(reports[history]))
        return spans

    def _mode(self) -> Mode | None:
        """The state that moves some sensor most, if it moves one much."""
        best = None
        most = _LEAST_MODE_SHARE
        for name in self._telemetry.names(Kind.STATE):
            codes = self.histories.columns[name]
            usual = int(np.bincount(codes[codes >= 0].astype(int), minlength=1).argmax())
            mode = Mode(name, self._telemetry.columns[name].states, usual)
            modes = _modes(mode, self.histories)
            for readings in map(self.histories.columns.__getitem__, self._sensors):
                left = readings - means_by(modes, readings, len(mode.states))[modes]
                if (share := 1 - np.nanvar(left) / (np.nanvar(readings) or np.inf)) > most and np.nanvar(readings):
                    best = mode
                    most = share
        return best

    def find_signs(self, histories: Histories) -> Signs:
        mode = self.design.mode
        finder = SignFinder(histories, _modes(mode, histories), len(mode.states) if mode else 1, self._horizon)
        return affordable(finder.find(self._sensors, self._telemetry.names(Kind.CONDITION)))

    def fit(
        self, document: dict[str, Any], signs: Signs, histories: Histories, iterations: int, progress: Progress
    ) -> Fitted:
        outline = build_outline(document)
        learn = validate(Learn, self._learn() | {"iterations": iterations}, ConfigError)
        evidence = _as_evidence(histories, signs, outline.model)
        return fit_histories(outline, learn, evidence, np.zeros(len(histories.entities), bool), progress)

    def _trial_model(self, signs: Signs, histories: Histories, progress: Progress) -> Model:
        """Of just the sensors that show wear."""
        sensors = [name for name, response in signs.responses.items() if response.wear]
        document = ModelWriter(self.design, signs, histories).document(sensors)
        return self.fit(document, signs, histories, _TRIAL_ITERATIONS, progress).model

    def choose_factors(self, signs: Signs, progress: Progress) -> None:
        """For each component, at most one attribute and one condition that make it wear sooner or faster."""
        attributes = [(factor, self.histories.columns[factor.name]) for factor in self._attributes]
        conditions = []
        for condition in signs.conditions:
            name = unused_name(f"{condition}_band", {*self.design.taken, *self.histories.columns})
            factor, states = factors.condition_factor(name, condition, self.histories)
            self.histories = self.histories.updated({name: states})
            conditions.append((factor, self.histories.held(states, 0)))
        histories = self.histories
        tested = [part for part in signs.wear_slices if histories.failures[part].sum() >= _FEWEST_FOR_FACTORS]
        paces = {}
        if tested and (attributes or conditions):
            model = self._trial_model(signs, histories, progress)
            names = [self.design.chains[part] for part in tested]
            stages = trials.stage_chances(model, _as_evidence(histories, signs, model), names, smoothed=True)
            for part, name in zip(tested, names, strict=True):
                surprises = _unexpected_wear(model, name, stages[name], histories.by_life(part))
                causes = [
                    factors.likeliest_cause(each, surprises, histories.owners) for each in (attributes, conditions)
                ]
                paces[part] = tuple(factor for each in causes for factor in each)
        levels = {
            sensor: cause
            for sensor, response in signs.responses.items()
            if (cause := factors.level_factor(self._attributes, response.offsets, histories))
        }
        self.design = dataclasses.replace(self.design, paces=paces, levels=levels)

    def cross_validate(self, wear_slices: dict[str, float], progress: Progress) -> dict[str, Trial]:
        """Each machine is forecast by a model whose signs were found, and whose numbers were fitted, without it."""
        histories = self.histories
        machines, by_history = np.unique(histories.entities, return_inverse=True)
        if len(machines) < _FOLDS:
            return dict.fromkeys(self.design.chains, trials.untried())
        chances = {part: np.zeros(len(histories.numbers)) for part in self.design.chains}
        for fold in range(_FOLDS):
            is_held_out = by_history % _FOLDS == fold
            training = histories.select(np.flatnonzero(~is_held_out))
            signs = self.find_signs(training)
            if not signs.wear_slices:
                continue
            model = self._trial_model(signs, training, share_of(progress, fold / _FOLDS, (fold + 1) / _FOLDS))
            held_out = histories.select(np.flatnonzero(is_held_out))
            evidence = _as_evidence(held_out, signs, model)
            stages = trials.stage_chances(model, evidence, self.design.chains.values(), smoothed=False)
            for part, name in self.design.chains.items():
                found = trials.failure_chances(model, held_out, name, stages[name], self._horizon)
                chances[part][is_held_out[histories.owners]] = found
        return {
            part: trials.best_trial(own, histories, part, self._horizon, wear_slices.get(part, 0))
            for part, own in chances.items()
        }

    def _learn(self) -> dict[str, Any]:
        return {"ends_in": dict.fromkeys(self.design.chains.values(), FAILED), **_LEARN}

    def _named(self, component: str, what: str) -> str:
        return f"{component}_{what}" if self._prefixed else what

    def sections(self, held_out: dict[str, Trial]) -> dict[str, Any]:
        forecasts = {}
        alerts = {}
        for part, name in self.design.chains.items():
            soon = self._named(part, "fails_soon")
            cap = _LIFE_HORIZONS * self._horizon
            forecasts[self._named(part, "life")] = {"variable": name, "until": FAILED, "cap": self._spelled(cap)}
            forecasts[soon] = {"variable": name, "reaches": FAILED, "within": self._spelled(self._horizon)}
            trial = held_out[part]
            alerts[self._named(part, "failing")] = {"when": soon, "raise": trial.level, "clear": trial.clear}
            if trial.hold > 1:
                alerts[self._named(part, "failing")]["hold"] = trial.hold
        sections: dict[str, Any] = {"forecasts": forecasts, "alerts": alerts, "learn": self._learn()}
        sections["publish"] = {"variables": list(self.design.chains.values())}
        if self._late_slices > self._time.open_slices:
            sections["time"] = {"reorder": self._late_slices}
        if sources := {factor.name: source for factor in self.design.factors if (source := _source(factor))}:
            sections["input"] = {"variables": sources}
        return sections

    @property
    def _late_slices(self) -> int:
        """How long a work order may take to be entered. One that is rejected as late leaves its alert firing."""
        return min(_WORK_ORDER_DELAY // self._time.slice + 1, _MOST_OPEN_SLICES) if self._time.slice else 0

    def _spelled(self, slices: int) -> int | str:
        return format_duration(slices * self._time.slice) if self._time.slice else slices

    def decisions(self, signs: Signs, held_out: dict[str, Trial]) -> Iterator[str]:
        units = Units(self._time.slice)
        histories = self.histories
        if len(histories.entities) < len(self._telemetry.histories.entities):
            yield f"The model was chosen on a sample of {counted(len(set(histories.entities)), 'machine')}."
        for part in self.design.chains:
            failed = histories.lives(part).failed
            lives = f"{counted(int(failed.sum()), 'failure')}, and {counted(int((~failed).sum()), 'life', 'lives')}"
            yield f"The {part}: {lives} cut short (--events-label). {self._signs_in_words(part, signs, units)}"
            yield self._trial_in_words(part, held_out[part], units)
        for condition in signs.conditions:
            if moved := [name for name, response in signs.responses.items() if condition in response.weights]:
                yield f"{condition} is an operating condition, and moves {listed(moved, 12)} (--kind)."
        if self.design.mode:
            yield f"Each sensor has its own level in each state of {self.design.mode.name} (--ignore)."
        for sensor, factor in self.design.levels.items():
            yield f"The usual {sensor} of a machine depends on its {factor.source} (--attributes)."
        if unused := [factor.source for factor in self._attributes if factor not in self.design.factors]:
            yield f"Left out, as they say little or nothing more of wear or of levels: {listed(unused, 12)}."

    def _signs_in_words(self, part: str, signs: Signs, units: Units) -> str:
        if part not in signs.wear_slices:
            return "No sensor shows its wear, so its forecasts go by its age alone, and should not be relied on."
        words = f"Its wear shows in {listed(signs.sensors_of(part), 12)}"
        words += f", over about {units.duration(round(signs.wear_slices[part]))}"
        causes = [factor.source for factor in self.design.paces.get(part, ())]
        return f"{words}, and depends on {' and '.join(causes)}." if causes else f"{words}."

    def _trial_in_words(self, part: str, trial: Trial, units: Units) -> str:
        words = f"{self._named(part, 'failing')} fires at a chance of {trial.level:.0%} of failing within "
        words += f"{units.duration(self._horizon)} (--horizon)."
        if not trial.failures:
            return f"{words} There were too few machines or failures to try that on."
        return (
            f"{words} On held-out machines it warned of {trial.warned} of {counted(trial.failures, 'failure')} at "
            f"least {units.duration(trials.lead_of(self._horizon))} ahead, with "
            f"{counted(trial.false_alarms, 'false alarm')} in {counted(trial.firings, 'firing')}."
        )


def _source(factor: Factor) -> dict[str, Any]:
    """Its entry in `input.variables`, which is empty if it needs none."""
    source: dict[str, Any] = {} if factor.name == factor.source else {"field": factor.source}
    return source | ({} if factor.edge is None else {"bins": [factor.edge]})


def _of_components(events: list[Event], table: str) -> list[Event]:
    """A job on a whole machine renews each of its parts, and does not say which had failed."""
    components = sorted({event.component for event in events} - {WHOLE})
    if len(components) > MOST_COMPONENTS:
        raise EvidenceError(
            f"{table} names {len(components):,} components, past the limit of {MOST_COMPONENTS}: "
            f"{listed(components, 8)}. Join or ignore some with --events-label."
        )
    if not components:
        named = [event._replace(component=_MACHINE) for event in events]
    else:
        named = [event for event in events if event.component != WHOLE]
        overhauls = [event for event in events if event.component == WHOLE]
        named += [event._replace(component=part, failed=False) for event in overhauls for part in components]
    if not any(event.failed for event in named):
        raise EvidenceError(
            f"{table} has no failure within the telemetry, so there is no wear to learn. Say which events are "
            "failures with --events-label, or leave out --events, for alerts of unusual readings alone."
        )
    return named


def _sampled(histories: Histories) -> Histories:
    if len(histories.numbers) <= _MOST_ROWS:
        return histories
    shuffled = np.random.default_rng(0).permutation(len(histories.entities))
    failures = [
        means_by(histories.owners, rows.astype(float), len(shuffled)) > 0 for rows in histories.failures.values()
    ]
    # Enough of them for the rows, and then for most of the failures of a part that seldom fails.
    count = np.searchsorted(histories.lengths[shuffled].cumsum(), _MOST_ROWS) + 1
    for failed in failures:
        wanted = min(failed.sum(), 2 * _FEWEST_FOR_FACTORS)
        count = max(count, np.searchsorted(failed[shuffled].cumsum(), wanted) + 1)
    return histories.select(np.sort(shuffled[:count]))


def _modes(mode: Mode | None, histories: Histories) -> Ints:
    if mode is None:
        return np.zeros(len(histories.numbers), int)
    return histories.held(histories.columns[mode.name], mode.default).astype(int)


def _as_evidence(histories: Histories, signs: Signs, model: Model) -> Histories:
    """With just the model's columns. The slice of a renewal may hold readings of the old part, so they are left out."""
    columns = {name: values for name, values in histories.columns.items() if name in model.variables}
    likelihoods = {}
    for name, variable in model.variables.items():
        if variable.discrete:
            likelihoods[name] = np.zeros((0, len(variable.states)))
    for component, renewed in histories.renewals.items():
        columns[regime_of(component)] = renewed.astype(float)
        for sensor in signs.sensors_of(component):
            columns[sensor] = np.where(renewed, np.nan, columns[sensor])
    return dataclasses.replace(histories, columns=columns, likelihoods=likelihoods)


def _unexpected_wear(model: Model, name: str, stages: Floats, lives: Histories) -> list[Floats]:
    """In each slice: how much more than expected wear began, and how much more than expected it went on."""
    table = (model.as_written or model).variables[name].distributions[-1].packed()
    begun = (np.arange(len(table)) > 0) * 1.0
    further = np.maximum(np.arange(len(table)) - 1.0, 0)
    has_past = lives.ages > 0
    return [has_past * (stages @ each - np.roll(stages, 1, axis=0) @ table @ each) for each in (begun, further)]
