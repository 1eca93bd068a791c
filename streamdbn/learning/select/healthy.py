"""The model of machines in good health: each sensor is a regression on conditions, its own past and other sensors."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from streamdbn.arrays import Floats
from streamdbn.errors import EvidenceError, counted, listed
from streamdbn.files.playback import Progress
from streamdbn.learning.fit.em_network import with_features
from streamdbn.learning.select.choices import NONE, Choices, Kind, Whose
from streamdbn.learning.select.errors import Errors, Flags
from streamdbn.learning.select.healthy_file import Design, comment_on, model_document
from streamdbn.learning.select.lagged import Lagged, centred
from streamdbn.learning.select.modes import find_modes, held
from streamdbn.learning.select.parents import Candidates, solved
from streamdbn.learning.select.recipe import Recipe
from streamdbn.learning.select.regressions import Regression, regress
from streamdbn.learning.select.telemetry import Telemetry
from streamdbn.learning.select.variation import FEWEST_MACHINES, drifts, levels_differ_by, sd_within
from streamdbn.model import Node, build_model

FEWEST_SLICES = 100
BASELINE_READINGS = 20
_MOST_LAGS = 3
_FEWEST_READINGS = 30  # of a sensor
_DIFFERENT = 2.0  # machines' levels are this many of their own standard deviations apart
_BASELINE_WIDTH = 6.0  # standard deviations of the mean of a few readings
_FEW_READINGS = 5
_MOST_DRIFT_ROWS = 50_000


@dataclass(frozen=True)
class Fit:
    recipe: Recipe
    errors: Errors


class HealthyModel:
    """Owns what is decided once: the sensors, the modes and the features. It can then be fitted to any of the rows."""

    def __init__(self, telemetry: Telemetry, choices: Choices) -> None:
        self._telemetry = telemetry
        self._choices = choices
        histories = telemetry.histories
        readings = {name: self._numbers(name) for name in telemetry.columns}
        enough = [name for name, values in readings.items() if np.count_nonzero(~np.isnan(values)) >= _FEWEST_READINGS]
        self._too_few = [name for name in telemetry.names(Kind.CONTINUOUS, Kind.COARSE) if name not in enough]
        sensors = [name for name in telemetry.names(Kind.CONTINUOUS, Kind.COARSE) if name in enough]
        measured = sensors or telemetry.names(Kind.CONDITION)
        modes = None if choices.mode == NONE else find_modes(telemetry, measured, choices.mode)
        codes = [name for name, column in telemetry.columns.items() if column.coded]
        conditions = [name for name in [*telemetry.names(Kind.CONDITION), *codes] if name in enough]
        conditions = [name for name in conditions if not (modes and name == modes.column and not modes.bins)]
        counters = [name for name in telemetry.names(Kind.COUNTER) if name in enough]
        if not sensors and not counters:
            sensors = conditions
            conditions = []
        if not sensors and not counters:
            raise EvidenceError(
                f"No column can be watched: each of {listed(telemetry.columns, 12)} is constant, holds words, or has "
                f"fewer than {_FEWEST_READINGS} readings. Give a history with a sensor whose readings vary."
            )
        self._readings = {name: readings[name] for name in [*conditions, *sensors, *counters]}
        owners = histories.owners
        self._alike = [
            name
            for name in sensors
            if levels_differ_by(readings[name], owners) <= _DIFFERENT * sd_within(readings[name], owners)
        ]
        differ = len(self._alike) < len(sensors) if choices.normal is None else choices.normal == Whose.OWN
        self._design = Design(
            sensors=sorted(sensors, key=lambda name: round(float(np.isnan(readings[name]).mean()), 1)),
            counters=counters,
            conditions=conditions,
            defaults={name: float(np.nanmedian(readings[name])) for name in conditions},
            modes=modes,
            # The first readings of a machine with modes say more about its mode than about the machine.
            baseline=BASELINE_READINGS if differ and not modes else 0,
            sentinels={name: column.sentinels for name, column in telemetry.columns.items()},
        )
        self._values = self._described_values()
        self._check_length()

    def _numbers(self, name: str) -> Floats:
        """All NaN for a column of words."""
        column = self._telemetry.columns[name]
        readings = self._telemetry.histories.columns[name]
        if not column.states:
            return readings
        codes = np.array([*column.states, "nan"] if column.coded else ["nan"] * (len(column.states) + 1), float)
        return codes.take(np.nan_to_num(readings, nan=-1).astype(int))

    def _described_values(self) -> dict[str, Floats]:
        """Features in place of readings, and covariates as the engine holds them."""
        design = self._design
        histories = self._telemetry.histories
        features = {name: feature for name in self._readings if (feature := design.feature(name))}
        values = dict(self._readings)
        if features:
            variables = {
                name: {"feature": each, "gaussian": {"mean": 0, "sd": 1e20}} for name, each in features.items()
            }
            featured = with_features(build_model({"variables": variables}), histories.updated(values))
            values |= {name: featured.columns[name] for name in features}
        for name in design.covariates:
            values[name] = held(values[name], histories, design.defaults[name])
        for name in design.counters:
            follows = np.diff(self._ages(), prepend=0) == 1
            follows[1:] &= ~np.isnan(self._readings[name][:-1])
            values[name] = np.where(follows & (values[name] >= 0), values[name], np.nan)
        return values

    def _ages(self) -> Any:
        histories = self._telemetry.histories
        if self._telemetry.settings["time"].get("gaps") == "pause":
            return histories.ages
        return histories.numbers - histories.numbers[histories.starts[histories.owners]]

    def _check_length(self) -> None:
        usable = int(np.maximum(self._telemetry.histories.lengths - self._design.baseline, 0).sum())
        if usable < FEWEST_SLICES:
            after = f" after each machine's first {BASELINE_READINGS}" if self._design.baseline else ""
            raise EvidenceError(
                f"The history has {counted(usable, 'slice')} with readings{after}, and at least {FEWEST_SLICES} are "
                "needed to tell what is normal. Give a longer history, or a shorter --slice."
            )

    def fit(self, left_out: Flags, progress: Progress, looks_back: bool = True) -> Fit:
        design = self._design
        histories = self._telemetry.histories
        modes = design.modes
        lagged = Lagged(
            histories,
            {
                name: np.where(left_out, np.nan, values) if left_out.any() else values
                for name, values in self._values.items()
            },
            self._ages(),
            modes.rows if modes else np.zeros(len(left_out), np.int64),
            len(modes.states) if modes else 1,
        )
        parents = self._choose_parents(lagged, self._most_lags() if looks_back else 0, progress)
        fits = {name: regress(lagged, name, own) for name, own in parents.items()}
        followed = {node.name for fit in fits.values() for node in fit.parents if node.name in design.conditions}
        followed &= {node.name for name, fit in fits.items() if name not in design.conditions for node in fit.parents}
        followed |= {name for name in design.conditions if self._choices.kinds.get(name) == Kind.CONDITION}
        if looks_back and (idle := [name for name in design.conditions if name not in followed]):
            self._reconsider(idle)
            return self.fit(left_out, progress)
        errors = self._errors(lagged, fits)
        comments = {name: comment_on(name, fit, design) for name, fit in fits.items()}
        recipe = Recipe(model_document(design, fits), design.sections(), self._decisions(fits, errors), comments)
        return Fit(recipe, errors)

    def _reconsider(self, idle: list[str]) -> None:
        """A condition that no sensor follows is a sensor itself, unless it is a code."""
        sensors = [name for name in idle if not self._telemetry.columns[name].coded]
        conditions = [name for name in self._design.conditions if name not in idle]
        self._design = self._design._replace(sensors=[*self._design.sensors, *sensors], conditions=conditions)
        self._readings = {
            name: values for name, values in self._readings.items() if name in sensors or name not in idle
        }
        self._values = self._described_values()

    def _most_lags(self) -> int:
        if self._choices.lags is not None:
            return self._choices.lags
        # Each further lag would multiply the tables by the number of modes.
        return 1 if self._design.modes else _MOST_LAGS

    def _choose_parents(self, lagged: Lagged, most_lags: int, progress: Progress) -> dict[str, list[list[Node]]]:
        """For each mode."""
        design = self._design
        lags = range(1, 1 + most_lags)
        inputs = [Node(name, lag) for name in design.conditions for lag in [0, *lags]]
        past = [Node(name, lag) for name in design.sensors for lag in lags]
        nodes = [*inputs, *past, *map(Node, design.sensors), *map(Node, design.counters)]
        modelled = [name for name in lagged.values if name not in design.covariates]
        parents: dict[str, list[list[Node]]] = {name: [] for name in modelled}
        for mode in range(lagged.mode_count):
            rows = np.flatnonzero((lagged.modes == mode) & (lagged.earlier_modes == mode))
            candidates = Candidates(lagged, rows, nodes) if len(rows) else None
            for done, name in enumerate(modelled):
                own = [node for node in [*inputs, *past] if node.name == name and node.lag]
                before = design.sensors[: design.sensors.index(name)] if name in design.sensors else design.sensors
                pools = [own] if name in design.conditions else [inputs, own, [*inputs, *past, *map(Node, before)]]
                parents[name].append(candidates.choose(name, pools) if candidates else [])
                progress((mode + (done + 1) / len(modelled)) / lagged.mode_count)
        return parents

    def _errors(self, lagged: Lagged, fits: dict[str, Regression]) -> Errors:
        design = self._design
        sensors = [*design.sensors, *design.counters]
        residuals = np.empty((len(lagged.ages), len(sensors)), np.float32)
        sds = np.empty_like(residuals)
        for k, name in enumerate(sensors):
            residuals[:, k] = fits[name].errors
            sds[:, k] = fits[name].sds[lagged.modes, lagged.earlier_modes]
        asked = self._choices.drift
        drifting = {name for name in sensors if (_drifts(lagged, name, fits[name]) if asked is None else name in asked)}
        bounded = design.sensors if len(set(lagged.histories.entities)) >= FEWEST_MACHINES else self._alike
        unmoved = [name for name in bounded if not {n.name for n in fits[name].parents} & {*design.conditions}]
        checked = [
            name for name in unmoved if design.baseline and self._choices.normal is None and name not in drifting
        ]
        return Errors(
            lagged.histories,
            lagged.ages,
            sensors,
            residuals,
            sds,
            mode=design.regime,
            modes=lagged.modes,
            drifting=frozenset(drifting),
            persistence={name: fits[name].persistence(name) for name in sensors},
            baselines={name: _usual_baselines(self._readings[name]) for name in checked},
        )

    def _decisions(self, fits: dict[str, Regression], errors: Errors) -> list[str]:
        design = self._design
        sensors = [fits[name].parents for name in errors.sensors]
        lags = max((node.lag for parents in sensors for node in parents), default=0)
        linked = sum(
            any(node.name not in (name, *design.conditions) for node in fits[name].parents) for name in errors.sensors
        )
        decisions = [
            design.modes_in_words(),
            f"Sensors that follow others: {linked} of {len(sensors)}. The model looks back {counted(lags, 'slice')} "
            "(--lags).",
        ]
        if design.conditions:
            decisions.append(
                f"Sensors follow these operating conditions, which raise no alert themselves: "
                f"{listed(design.conditions, 12)} (--kind)."
            )
        used = {*self._readings, design.modes and design.modes.column}
        if unused := [name for name in self._telemetry.names(Kind.STATE) if name not in used]:
            decisions.append(f"Left out, as they explain little: {listed(unused, 12)} (--mode).")
        if self._too_few:
            decisions.append(f"Left out, for too few readings: {listed(self._too_few, 12)}.")
        if design.baseline:
            decisions.append(
                f"Machines differ in level, so each is measured from its own first {BASELINE_READINGS} readings, "
                "which are not judged (--normal)."
            )
        drifting = [name for name in errors.sensors if name in errors.drifting]
        decisions.append(
            f"These levels drift, so a slow change in them is not reported: {listed(drifting, 12)} (--drift)."
            if drifting
            else "No level drifts (--drift)."
        )
        return decisions


def _drifts(lagged: Lagged, name: str, fit: Regression) -> bool:
    """Leaving aside what the conditions and sensors of the same slice explain, in the usual mode."""
    rows = lagged.sample(np.flatnonzero(lagged.modes == np.bincount(lagged.modes).argmax()), _MOST_DRIFT_ROWS)
    present = list(dict.fromkeys(Node(node.name) for node in fit.parents if node.name != name))
    owners = lagged.histories.owners[rows]
    table = np.array([lagged.at(node, rows) for node in [*present, Node(name)]])
    table = np.array([centred(values, owners) for values in table])
    complete = table[:, ~np.isnan(table).any(axis=0)]
    return drifts(table[-1] - solved(complete @ complete.T, len(present)) @ table[:-1], owners)


def _usual_baselines(readings: Floats) -> tuple[float, float]:
    values = readings[~np.isnan(readings)]
    means = values[: len(values) - len(values) % _FEW_READINGS].reshape(-1, _FEW_READINGS).mean(axis=1)
    width = _BASELINE_WIDTH * max(means.std(), values.std() / 2)
    return float(means.mean() - width), float(means.mean() + width)
