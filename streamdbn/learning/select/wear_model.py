"""Writes a model of wear from the curves of its lives, with every number at its least-squares start.

Wear has a mode or a few. Each is a hidden number that rises at the machine's own rate, and moves the sensors in a
direction of its own. `wear` is a weighted sum of the hidden numbers, and the machine fails when that reaches 1.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from streamdbn.arrays import Floats
from streamdbn.files.headers import loosely
from streamdbn.learning.select.wear_conditions import Conditions
from streamdbn.learning.select.wear_curves import Curves, Shape
from streamdbn.learning.select.wear_signs import Signs
from streamdbn.model.distributions.base import rounded
from streamdbn.model.formats.conversion import Entry

_RATIO_OF_RATES = 1.18  # between neighbours, where the most rates allow it
_MOST_RATES = {Shape.GROWING: 10, Shape.STEADY: 8, Shape.SUDDEN: 4}  # a sudden one filters four Gaussians for each
_SMOOTH = 1e-6  # the deviation of a hidden number that has no noise of its own
_LEAST_MARGIN = 0.02
_LIVES_FOR_A_WEIGHT = 8  # of `wear`, which is seen once in each
_SLICES_FOR_OWN_WEIGHTS = 500  # in the rarest operating condition
_LEAST_NOISE = 0.05  # that a swing leaves to a sensor, as a share of its deviation


@dataclass(frozen=True)
class Choice:
    """What sets one candidate apart from another."""

    shape: Shape
    modes: int = 1
    own_offsets: bool = False  # whether a sensor may have an offset of its own in each machine
    rough: bool = False  # whether damage comes in random steps


@dataclass(frozen=True)
class Rates:
    durations: Floats  # [rates]: slowest first
    chances: Floats  # [rates]
    ratio: float  # between neighbours

    @classmethod
    def of(cls, curves: Curves) -> "Rates":
        """They reach beyond those seen, and the further the fewer the lives."""
        logs = np.log(curves.durations)
        doubt = np.log(_RATIO_OF_RATES) / 2 + 2 * logs.std() / np.sqrt(len(logs))
        low, high = np.quantile(logs, [0.02, 0.98]) + np.array([-doubt, doubt])
        count = min(int((high - low) / np.log(_RATIO_OF_RATES)) + 2, _MOST_RATES[curves.shape])
        grid, step = np.linspace(high, low, count, retstep=True)
        density = stats.norm.pdf(grid[:, None], logs, max(-step / 2, doubt)).sum(axis=1)
        return cls(np.maximum(np.exp(grid), 1), 0.98 * density / density.sum() + 0.02 / count, float(np.exp(-step)))


class Draft:
    """Owns the variables of one candidate, their names, and the comment on each."""

    def __init__(
        self, choice: Choice, curves: Curves, signs: Signs, conditions: Conditions, taken: Collection[str]
    ) -> None:
        """`taken` are the names of the history's columns."""
        self.choice = choice
        self.curves = curves
        self.rates = Rates.of(curves)
        self.comments: dict[str, str] = {}
        self._signs = signs
        self._conditions = conditions
        self._taken = set(map(loosely, taken))
        self._variables: dict[str, Entry] = {}
        # How far each hidden number moves each sensor, in units of its noise. EM learns these.
        self._effects: dict[str, Floats] = {}
        self._dynamics: set[str] = set()  # the modes and their paces
        self._offsets: dict[str, str] = {}  # by sensor
        self._at_failure: dict[str, Floats] = {}  # [lives]: the hidden numbers that `wear` is a sum of
        self.wear = self._free("wear")
        self._add_conditions()
        self._add_modes()
        self._add_builds()
        self._add_wear()
        self._add_sensors(self._add_swings())

    @property
    def document(self) -> dict[str, Any]:
        return {"name": "wear", "variables": self._variables}

    @property
    def hidden_numbers(self) -> int:
        return len(self._effects) + len(self._offsets)

    def finished(self, fitted: dict[str, Any]) -> dict[str, Any]:
        """The fitted document, as it is to be run and refitted."""
        variables: dict[str, Entry] = {}
        for name, entry in fitted["variables"].items():
            if name == self.wear:
                variables |= self._with_margin(entry["gaussian"])
            elif name in self._dynamics:
                variables[name] = _held(entry)
            else:
                variables[name] = entry
        return {**fitted, "variables": variables}

    def _with_margin(self, density: dict[str, Any]) -> dict[str, Entry]:
        """EM learns what the sum leaves unexplained as noise. But it is the same all through a machine's life."""
        margin = self._free("margin")
        self.comments[margin] = "What no sensor shows of how soon this machine fails."
        prior = {"mean": 0, "sd": max(density["sd"], _LEAST_MARGIN)}
        weights = {**density["weights"], margin: 1}
        exact = {"mean": 0, "sd": _SMOOTH, "weights": weights}
        return {
            margin: {"static": True, "gaussian": prior, "fitted": ["sd"]},
            self.wear: {"hidden": True, "parents": list(weights), "gaussian": exact},
        }

    def _free(self, name: str) -> str:
        while loosely(name) in self._taken:
            name = f"hidden_{name}"
        return name

    def _add(self, name: str, entry: Entry, comment: str = "") -> str:
        name = self._free(name)
        self._variables[name] = entry
        if comment:
            self.comments[name] = comment
        return name

    def _add_conditions(self) -> None:
        for each in self._conditions.regimes:
            self._variables[each.name] = {
                "states": list(each.states),
                "regime": {"default": each.states[int(each.usual)]},
            }
            self.comments[each.name] = "An operating condition. Each sensor has its own numbers in each state."
        for each in self._conditions.covariates:
            self._variables[each.name] = {"covariate": {"default": each.usual}}
            self.comments[each.name] = "An operating condition, which the sensors follow in a straight line."

    def _add_modes(self) -> None:
        curves = self.curves
        durations = self.rates.durations
        chances = {"states": len(durations), "static": True, "table": _numbers(self.rates.chances), "fitted": True}
        rate = self._add("rate", chances, "How fast this machine wears, from the slowest to the fastest.")
        phase = self._add_phase() if curves.shape is Shape.SUDDEN else None
        for mode, (direction, sizes) in enumerate(curves.modes(self.choice.modes)):
            name = self._free(f"drift{mode}" if mode else "damage")
            if curves.shape is Shape.GROWING:
                entry = self._growing(name, rate, sizes)
            else:
                entry = self._paced(name, rate, phase, sizes)
            if self.choice.rough and not mode:
                step = _numbers(self._roughness(direction))
                entry["gaussian"]["sd"] = [[_SMOOTH, step]] * len(durations) if phase else step
                entry |= {} if phase else {"fitted": ["sd"], "shared": ["sd"]}
            about = "A way in which machines differ as they wear." if mode else f"It {curves.shape.value}."
            self._add(name, entry, about)
            self._dynamics.add(name)
            self._effects[name] = direction
            self._at_failure[name] = sizes

    def _add_phase(self) -> str:
        name = self._free("phase")
        onset = 1 / max(float(np.mean(self.curves.lives - self.curves.durations)), 2)
        entry = {
            "states": ["sound", "wearing"],
            "parents": [f"{name}@t-1"],
            "table": [_numbers(np.array([1 - onset, onset])), [0, 1]],
            "fitted": True,
            "initial": {"table": [1, 0]},
        }
        return self._add(name, entry, "Whether the wear has set in.")

    def _growing(self, name: str, rate: str, sizes: Floats) -> Entry:
        first = sizes * np.exp(-(self.curves.lives - 1) / self.curves.durations)
        spread = max(stats.median_abs_deviation(first, scale="normal"), np.median(np.abs(first)) / 4, _SMOOTH**2)
        noise = _numbers(min(_SMOOTH, spread / 1000))  # it grows too, and must stay small beside the start
        growth = _numbers(np.exp(1 / self.rates.durations))
        return {
            "hidden": True,
            "parents": [rate, f"{name}@t-1"],
            "gaussian": {"mean": 0, "sd": noise, "weights": {f"{name}@t-1": growth}},
            "initial": {"gaussian": {"mean": float(np.median(first)), "sd": float(spread)}, "fitted": True},
        }

    def _paced(self, name: str, rate: str, phase: str | None, sizes: Floats) -> Entry:
        """It starts at 0, and with a pace of 1 it gets to 1 in its rate's duration."""
        bend = self.curves.bend
        growth = np.exp(bend / self.rates.durations)
        step = (growth - 1) / np.expm1(bend) if bend else 1 / self.rates.durations
        # The pace also covers the durations between one rate and the next.
        between = np.log(self.rates.ratio) * max(bend, 1) / 3
        spread = np.hypot(sizes.std(ddof=1), sizes.mean() * between)
        prior = {"mean": round(sizes.mean()), "sd": _numbers(spread)}
        pace = self._add(f"{name}_pace", {"static": True, "gaussian": prior, "fitted": ["sd"]})
        self._dynamics.add(pace)
        parents = [rate]
        if phase:
            parents.append(phase)
            growth = np.column_stack([np.ones(len(growth)), growth])
            step = np.column_stack([np.zeros(len(step)), step])
        weights = {f"{name}@t-1": _numbers(growth), pace: _numbers(step)}
        return {
            "hidden": True,
            "parents": [*parents, *weights],
            "gaussian": {"mean": 0, "sd": _SMOOTH, "weights": weights},
            "initial": {"gaussian": {"mean": 0, "sd": _SMOOTH}},
        }

    def _roughness(self, direction: Floats) -> Floats:
        """A random walk's steps, from how much further it strays from the curves in many slices than in one."""
        strayed = self.curves.residuals @ direction / (direction @ direction)
        duration = np.median(self.curves.durations)
        lag = max(int(duration / 8), 2)
        gained = np.mean((strayed[lag:] - strayed[:-lag]) ** 2) - np.mean(np.diff(strayed) ** 2)
        share_wearing = min(duration / np.median(self.curves.lives), 1) if self.curves.shape is Shape.SUDDEN else 1
        return np.asarray(np.sqrt(max(gained / share_wearing / (lag - 1), _SMOOTH**2)))

    def _add_builds(self) -> None:
        builds = self.curves.builds()
        centred = self.curves.offsets - self.curves.offsets.mean(axis=0)
        for number, direction in enumerate(builds, 1):
            entry = {"static": True, "gaussian": {"mean": 0, "sd": 1}}
            name = self._add(f"build{number}", entry, "A way in which this machine differed from others when new.")
            self._effects[name] = direction
            self._at_failure[name] = centred @ direction / (direction @ direction)
        if not self.choice.own_offsets:
            return
        deviations = self.curves.own_offsets(builds) * self._signs.noise
        for sensor, deviation in zip(self._signs.names, deviations, strict=True):
            if deviation:
                entry = {"static": True, "gaussian": {"mean": 0, "sd": _numbers(deviation)}, "fitted": ["sd"]}
                self._offsets[sensor] = self._add(f"{sensor}_offset", entry, f"This machine's own bias in {sensor}.")

    def _add_wear(self) -> None:
        lives = len(self.curves.lives)
        names = list(self._at_failure)[: max(lives // _LIVES_FOR_A_WEIGHT, self.choice.modes)]
        at_failure = np.column_stack([self._at_failure[name] for name in names])
        weights = np.linalg.lstsq(at_failure, np.ones(lives))[0]
        deviation = max(float(np.std(at_failure @ weights)), _LEAST_MARGIN)
        self._variables[self.wear] = {
            "hidden": True,
            "parents": names,
            "gaussian": {"mean": 0, "sd": deviation, "weights": dict(zip(names, weights.tolist(), strict=True))},
            "fitted": ["sd", "weights"],
        }
        self.comments[self.wear] = "The machine fails when this reaches 1. Its weights fix the others' units."

    def _add_swings(self) -> Floats:
        """Gives the deviation that is left to each sensor, in units of its noise."""
        residuals = self.curves.residuals
        if not self._signs.swings:
            return np.ones(residuals.shape[1])
        centred = residuals - residuals.mean(axis=0)
        variances, directions = np.linalg.eigh(centred.T @ centred / len(centred))
        left = centred.var(axis=0)
        for number in range(1, self._signs.swings + 1):
            course = centred @ directions[:, -number]
            memory = float(np.clip(course[1:] @ course[:-1] / (course @ course), 0, 0.999))
            name = self._free(f"swing{number}")
            density = {"mean": 0, "sd": _numbers(np.sqrt(1 - memory**2)), "weights": {f"{name}@t-1": memory}}
            entry = {"hidden": True, "parents": [f"{name}@t-1"], "gaussian": density, "fitted": ["weights"]}
            entry["initial"] = {"gaussian": {"mean": 0, "sd": 1}}
            self._add(name, entry, "Something that no column names, such as a load, and that moves several sensors.")
            self._effects[name] = np.sqrt(variances[-number]) * directions[:, -number]
            left = left - self._effects[name] ** 2
        return np.asarray(np.sqrt(np.maximum(left, _LEAST_NOISE**2)))

    def _add_sensors(self, deviations: Floats) -> None:
        signs = self._signs
        conditions = self._conditions
        usual_offsets = self.curves.offsets.mean(axis=0)
        for column, name in enumerate(signs.names):
            noise = signs.noise[column]
            weights = {
                each.name: slope for each, slope in zip(conditions.covariates, conditions.slopes[name], strict=True)
            }
            for hidden, effects in self._effects.items():
                if abs(effects[column]) > 1e-9:
                    weights[hidden] = noise * effects[column]
            learned = [f"weights.{parent}" for parent in weights]
            if name in self._offsets:
                weights[self._offsets[name]] = 1
            density = {
                "mean": (conditions.means[name] + noise * usual_offsets[column]).tolist(),
                "scale": float(noise * deviations[column]),
                "df": 5 if signs.heavy_tailed[column] else 30,
            }
            self._variables[name] = {
                "parents": [*(each.name for each in conditions.regimes), *weights],
                "student_t": density | ({"weights": weights} if weights else {}),
                "fitted": ["mean", "scale", "df", *learned],
            }
            if conditions.regimes and conditions.slices.min() < _SLICES_FOR_OWN_WEIGHTS:
                self._variables[name]["shared"] = ["scale", *learned]
            if not signs.worn[column]:
                self.comments[name] = "It shows no wear, and is here so that an unusual reading is noticed."


def _held(entry: Entry) -> Entry:
    """Stored state tells the rates apart by how far damage spreads, so a refit leaves its deviations alone."""
    held = {key: value for key, value in entry.items() if key not in ("fitted", "shared")}
    if "fitted" in held.get("initial", {}):
        held["initial"] = {**held["initial"], "fitted": ["mean"]}
    return held


def _numbers(values: Any) -> Any:
    return rounded(np.asarray(values)).tolist()
