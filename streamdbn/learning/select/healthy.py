"""The model of machines in good health: each sensor is a regression on conditions, its own past and other sensors."""

from dataclasses import dataclass

import numpy as np

from streamdbn.arrays import Floats, Ints
from streamdbn.errors import counted, listed
from streamdbn.files.playback import Progress
from streamdbn.learning.fit.em_network import with_features
from streamdbn.learning.history.histories import Flags
from streamdbn.learning.select.choices import Choices, Kind
from streamdbn.learning.select.design import FEWEST_READINGS, choose_design, numbers_in
from streamdbn.learning.select.errors import Errors
from streamdbn.learning.select.healthy_file import comment_on, model_document
from streamdbn.learning.select.lagged import Lagged, centred
from streamdbn.learning.select.parents import Candidates, solved
from streamdbn.learning.select.recipe import Recipe
from streamdbn.learning.select.regressions import Regression, regress
from streamdbn.learning.select.telemetry import Telemetry
from streamdbn.learning.select.variation import FEWEST_MACHINES, drifts
from streamdbn.model import Node, build_model

_MOST_LAGS = 3
_BASELINE_WIDTH = 6.0  # standard deviations of the mean of a few readings
_FEW_READINGS = 5
_ROUNDING = 1e-12  # the share of its variance that is left of a sensor which is worked out from others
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
        self._design = choose_design(telemetry, choices)
        self._ages = _ages_in(telemetry)
        self._values = self._described_values()

    def _described_values(self) -> dict[str, Floats]:
        """Features in place of readings, and covariates as the engine holds them."""
        design = self._design
        histories = self._telemetry.histories
        features = {name: feature for name in design.columns if (feature := design.feature(name))}
        values = {name: numbers_in(self._telemetry, name) for name in design.columns}
        if features:
            variables = {
                name: {"feature": each, "gaussian": {"mean": 0, "sd": 1e20}} for name, each in features.items()
            }
            featured = with_features(build_model({"variables": variables}), histories.updated(values))
            values |= {name: featured.columns[name] for name in features}
        for name in design.covariates:
            values[name] = histories.held(values[name], design.defaults[name])
        for name in design.counters:
            follows = np.diff(self._ages, prepend=0) == 1
            follows[1:] &= ~np.isnan(histories.columns[name][:-1])
            values[name] = np.where(follows & (values[name] >= 0), values[name], np.nan)
        return values

    def fit(self, left_out: Flags, progress: Progress, looks_back: bool = True) -> Fit:
        design = self._design
        modes = design.modes
        lagged = Lagged(
            self._telemetry.histories,
            values={name: _without(values, left_out) for name, values in self._values.items()},
            ages=self._ages,
            modes=modes.rows if modes else np.zeros(len(left_out), np.int64),
            mode_count=len(modes.states) if modes else 1,
        )
        parents = self._choose_parents(lagged, self._most_lags() if looks_back else 0, progress)
        fits = {name: regress(lagged, name, own) for name, own in parents.items()}
        if looks_back and (idle := self._idle_conditions(fits)):
            self._design = design.without_conditions(idle, self._telemetry)
            self._values = self._described_values()
            return self.fit(left_out, progress)
        errors = self._errors(lagged, fits)
        comments = {name: comment_on(name, fit, design) for name, fit in fits.items()}
        model = self._telemetry.with_sentinels(model_document(design, fits))
        recipe = Recipe(model, design.sections(), self._decisions(fits, errors), comments)
        return Fit(recipe, errors)

    def _idle_conditions(self, fits: dict[str, Regression]) -> list[str]:
        """Those that no sensor follows, and that the user did not name."""
        conditions = self._design.conditions
        followed = {node.name for name, fit in fits.items() if name not in conditions for node in fit.parents}
        return [name for name in conditions if name not in followed and name not in self._choices.kinds]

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
        bounded = design.sensors if len(set(lagged.histories.entities)) >= FEWEST_MACHINES else design.alike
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
            baselines={name: _usual_baselines(numbers_in(self._telemetry, name)) for name in checked},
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
        used = {*design.columns, design.modes and design.modes.column}
        if unused := [name for name in self._telemetry.names(Kind.STATE) if name not in used]:
            decisions.append(f"Left out, as they explain little: {listed(unused, 12)} (--mode).")
        if too_few := [name for name in self._telemetry.names(Kind.CONTINUOUS, Kind.COARSE) if name not in used]:
            decisions.append(f"Left out, for too few readings: {listed(too_few, 12)}.")
        if design.baseline:
            decisions.append(
                f"Machines differ in level, so each is measured from its own first {design.baseline} readings, "
                "which are not judged (--normal)."
            )
        drifting = [name for name in errors.sensors if name in errors.drifting]
        decisions.append(
            f"These levels drift, so a slow change in them is not reported: {listed(drifting, 12)} (--drift)."
            if drifting
            else "No level drifts (--drift)."
        )
        return decisions


def _ages_in(telemetry: Telemetry) -> Ints:
    """As the finished config counts them. The telemetry itself was read with no rows for empty slices."""
    histories = telemetry.histories
    if telemetry.settings["time"].get("gaps") == "pause":
        return histories.ages
    return histories.numbers - histories.numbers[histories.starts[histories.owners]]


def _without(values: Floats, left_out: Flags) -> Floats:
    """A sensor that was read hardly anywhere else keeps those readings."""
    if not left_out.any() or np.count_nonzero(~left_out & ~np.isnan(values)) < FEWEST_READINGS // 2:
        return values
    return np.where(left_out, np.nan, values)


def _drifts(lagged: Lagged, name: str, fit: Regression) -> bool:
    """Leaving aside what the conditions and sensors of the same slice explain, in the usual mode."""
    rows = lagged.sample(np.flatnonzero(lagged.modes == np.bincount(lagged.modes).argmax()), _MOST_DRIFT_ROWS)
    present = list(dict.fromkeys(Node(node.name) for node in fit.parents if node.name != name))
    owners = lagged.histories.owners[rows]
    table = np.array([lagged.at(node, rows) for node in [*present, Node(name)]])
    table = np.array([centred(values, owners) for values in table])
    complete = table[:, ~np.isnan(table).any(axis=0)]
    left = table[-1] - solved(complete @ complete.T, len(present)) @ table[:-1]
    is_copy = np.nansum(left**2) < _ROUNDING * np.nansum(table[-1] ** 2)
    return not is_copy and drifts(left, owners)


def _usual_baselines(readings: Floats) -> tuple[float, float]:
    values = readings[~np.isnan(readings)]
    means = values[: len(values) - len(values) % _FEW_READINGS].reshape(-1, _FEW_READINGS).mean(axis=1)
    width = _BASELINE_WIDTH * max(means.std(), values.std() / 2)
    return float(means.mean() - width), float(means.mean() + width)
