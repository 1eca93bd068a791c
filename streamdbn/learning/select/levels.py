"""Sets `surprise.normal` and the alert's levels from a model's errors on a history.

The history is cut into blocks. A sign's limit is the height that it stays under in nine blocks of ten, and never less
than noise alone would reach. The alert's level is a margin above that: the less varied the history, the wider.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamdbn.arrays import Floats
from streamdbn.config import Config, build_config
from streamdbn.errors import EvidenceError
from streamdbn.learning.history.histories import Flags
from streamdbn.learning.select.choices import Whose
from streamdbn.learning.select.errors import Errors
from streamdbn.learning.select.lagged import FOLDS
from streamdbn.learning.select.priors import priors_of
from streamdbn.learning.select.trial import BIAS_EVERY, BLOCKS, episodes, try_out
from streamdbn.learning.select.variation import FEWEST_MACHINES
from streamdbn.model import Model
from streamdbn.tracking.normal.settings import SHIFTED_MEMORY, SUDDEN_MEMORY, Normal, Sign, read_normal

CLEAR_SHARE = 0.7  # of the level that raises the alert
_HEALTHY_BLOCKS = 0.9
_MARGIN = 0.8  # for one machine's short history
_SLICES_LIKE_A_MACHINE = 5_000  # so many show about as much variety as another machine does
_FEW_ALARMS = round(BLOCKS * (1 - _HEALTHY_BLOCKS))  # that any history may have
_MOST_RAISED = 1.5  # for fewer false alarms. More would blind the alert, should they be faults after all.
_STEP = 1.07
_MOST_FIRING = 0.05  # the share of the history in which the alert may be on
_USELESS = 10  # times the usual level
_DRIFTS = (0.001, 0.003, 0.01, 0.03)
_DRIFT_GAIN = 0.002  # in log likelihood for each slice, that a faster drift must bring
_FLEET_WIDTH = 4.0  # standard deviations among machines
_BIAS_NOISE = 2.0  # what a few readings can add
# A stretch is taken for a fault where a sign is this many times its usual peak.
_FAULT_LEVEL = 2.0
_MOST_FAULTS = 10  # or one for every two machines, if that is more
_MOST_FAULTY = 0.2  # of the rows


@dataclass(frozen=True)
class Levels:
    surprise: dict[str, Any]  # the config's section
    alert: dict[str, Any]
    false_alarms: int  # in the history
    slices: int  # that they were counted in
    scores: Floats  # [rows]
    own_sensors: list[str]  # those of which each machine learns its own normal


class Calibration:
    """Owns the settings of one model's sensors, and the peaks that their signs reach in the history."""

    def __init__(self, model: Model, errors: Errors, whose: Whose | None, fine: Collection[str]) -> None:
        """The `fine` sensors are those that can be told to be stuck."""
        self._errors = errors
        self._model = model
        self._judged = ~np.isnan(errors.residuals).all(axis=1)
        typical_length = int(np.median(errors.histories.lengths[errors.histories.owners]))
        # No longer than the history can show the healthy range of.
        self._slow_memory = min(typical_length // 20, 200) if typical_length >= 600 else 0
        self._sensors = priors_of(model, errors, whose, fine)
        self._normal = read_normal(self._config())
        if errors.drifting:
            self._choose_drifts()
        trial = try_out(self._normal, errors)
        self._peaks = trial.peaks
        if whose is None:
            self._bound_biases(np.abs(trial.biases).max(axis=0))

    def _config(self) -> Config:
        return build_config({"model": self._model, "time": {"slice": "1s"}, "surprise": self._section(None)})

    def _section(self, limits: Floats | None) -> dict[str, Any]:
        rounded = (np.ones((len(self._sensors) + 1, len(Sign))) if limits is None else limits).round(3).tolist()
        normal: dict[str, Any] = {"by": self._errors.mode} if self._errors.mode else {}
        normal |= {"slow_memory": self._slow_memory, "together": rounded[-1][:2], "sensors": {}}
        for own, (name, settings) in zip(rounded, self._sensors.items(), strict=False):
            given = {key: _short(value) for key, value in settings.items() if value}
            normal["sensors"][name] = {"limits": own, **given}
        return {"normal": normal}

    def _choose_drifts(self) -> None:
        """The slowest drift that fits about as well as any."""
        sensors = self._normal.sensors
        drifting = np.isin(self._errors.sensors, list(self._errors.drifting))
        losses = []
        for drift in _DRIFTS:
            sensors["drift"] = drift * drifting
            losses.append(np.log(try_out(self._normal, self._errors).squares + 1e-300) / 2)
        good = np.array(losses) <= np.min(losses, axis=0) + _DRIFT_GAIN
        # A history shows nothing of a drift that is slower than a tenth of its length.
        least = min(10 / np.median(self._errors.histories.lengths), 0.01)
        sensors["drift"] = np.maximum(np.array(_DRIFTS)[good.argmax(axis=0)], least) * drifting
        biases = try_out(self._normal, self._errors).biases
        same_history = np.diff(self._errors.histories.owners[::BIAS_EVERY]) == 0
        steps = np.abs(np.diff(biases, axis=0))[same_history] if same_history.any() else np.ones_like(biases)
        sensors["fastest_drift"] = np.quantile(steps, 0.9, axis=0) / BIAS_EVERY * drifting
        # Wherever a later history begins, the level has moved on.
        sensors["bias"] = np.maximum(sensors["bias"], 2 * np.sqrt(np.mean(biases**2, axis=0)) * drifting)
        for sensor, settings in zip(sensors, self._sensors.values(), strict=True):
            settings |= {key: float(sensor[key]) for key in ("bias", "drift", "fastest_drift")}

    def _bound_biases(self, largest: Floats) -> None:
        """Where there are machines enough to say how far they differ."""
        if len(set(self._errors.histories.entities)) < FEWEST_MACHINES:
            return
        for seen, sensor, settings in zip(largest, self._normal.sensors, self._sensors.values(), strict=True):
            if sensor["bias"] and not (sensor["warm_up"] or sensor["drift"]):
                settings["most_bias"] = float(max(_FLEET_WIDTH * sensor["bias"], 1.5 * seen) + _BIAS_NOISE)

    def _floors(self) -> Floats:
        """What independent Gaussian errors reach about once in some thousands of slices."""
        count = len(self._sensors)
        floors = np.ones((count + 1, len(Sign)))
        floors[:-1, Sign.SUDDEN] = 1.8
        floors[:-1, Sign.NOISY] = 0.83
        floors[:-1, Sign.SHIFTED] = 3.5 / math.sqrt(2 * SHIFTED_MEMORY - 1)
        # No real sensor stands quite still. This is the error that is left of a step of half its usual scatter.
        persistence = np.clip([self._errors.persistence.get(name, 0.0) for name in self._sensors], 0, 1)
        worth_telling = 0.5 * np.sqrt((1 - persistence) / (1 + persistence))
        floors[:-1, Sign.CREEPING] = np.maximum(3.8 / math.sqrt(2 * max(self._slow_memory, 1) - 1), worth_telling)
        for sign, memory in [(Sign.SUDDEN, SUDDEN_MEMORY), (Sign.NOISY, self._normal.noisy_memory)]:
            floors[-1, sign] = math.sqrt(1 + 5 * math.sqrt(2 / count / (2 * memory - 1))) - 1
        return floors

    def _limits(self, peaks: Floats, share: float) -> Floats:
        limits: Floats = np.clip(np.quantile(peaks, share, axis=0), self._floors(), 1e6)
        return limits

    def _at(self, limits: Floats, level: float) -> Normal:
        return self._normal._replace(limits=limits, raise_at=level, clear_at=CLEAR_SHARE * level)

    def suspects(self, left_out: Flags) -> Flags:
        """The few further stretches that stand far out from the rest, with the slices that led up to each."""
        ages = self._errors.ages
        trial = try_out(self._at(self._limits(self._peaks, 0.5), _FAULT_LEVEL), self._errors)
        found = sorted(episodes(trial.firing, ages).tolist(), key=lambda span: -trial.scores[slice(*span)].sum())
        first_rows = self._errors.histories.starts[self._errors.histories.owners]
        suspects = np.zeros(len(ages), bool)
        most = max(_MOST_FAULTS, len(set(self._errors.histories.entities)) // 2) - len(episodes(left_out, ages))
        if len(found) > most > 0:
            # So many are how these machines behave. Only those that are far worse again can be faults.
            ordinary = trial.scores[slice(*found[most])].sum()
            found = [span for span in found if trial.scores[slice(*span)].sum() >= _FAULT_LEVEL * ordinary]
        taken = int(left_out.sum())
        for start, end in found[: max(most, 0)]:
            if taken + end - start <= _MOST_FAULTY * len(ages):
                stretch = suspects[max(start - SHIFTED_MEMORY, first_rows[start]) : end]
                taken += int(np.count_nonzero(~stretch))
                stretch[:] = True
        return suspects

    def levels(self, budget: float | None, period: float) -> Levels:
        """`budget` is the false alarms that are allowed for each slice. Without it, one in a `period` of slices is."""
        errors = self._errors
        limits = self._limits(self._peaks, _HEALTHY_BLOCKS)
        # Each block's highest score, under limits that were set without it.
        folds = np.arange(BLOCKS) * FOLDS // BLOCKS
        held_out = np.array([self._limits(self._peaks[folds != fold], _HEALTHY_BLOCKS) for fold in range(FOLDS)])
        highest = (self._peaks / held_out[folds]).max(axis=(1, 2))
        slices = int(self._judged.sum())
        variety = max(len(set(errors.histories.entities)), slices / _SLICES_LIKE_A_MACHINE)
        usual_level = max(1.0, float(np.median(highest))) * (1 + _MARGIN / math.sqrt(variety))
        if budget is None:
            allowed = max(_FEW_ALARMS, slices / period)
            lowest = usual_level
            highest_level = _MOST_RAISED * usual_level
        else:
            allowed = budget * slices
            # A budget can lower the level only where the history is long enough to show that it is kept.
            lowest = 1.0 if allowed >= _FEW_ALARMS else usual_level
            highest_level = math.inf
        level = round(lowest, 2)
        while True:
            trial = try_out(self._at(limits, level), errors)
            alarms = max(len(episodes(trial.firing, errors.ages)), int(np.count_nonzero(highest >= level)))
            share = trial.firing.sum() / max(slices, 1)
            if (alarms <= allowed or level >= highest_level) and share <= _MOST_FIRING:
                break
            if level >= _USELESS * usual_level and share > _MOST_FIRING:
                raise EvidenceError(
                    f"Even at {_USELESS} times its usual level, the alert would have been on for {share:.0%} of this "
                    "history, so nothing was written. Give a history in which the machines were healthy, leave out "
                    "columns that are no sensors with --ignore, or name the levels that drift with --drift."
                )
            level = round(level * _STEP, 2)
        alert = {"when": "surprise", "raise": level, "clear": round(CLEAR_SHARE * level, 3)}
        own = [
            name
            for name, settings in self._sensors.items()
            if settings["spread"] or (settings["bias"] and name not in errors.drifting)
        ]
        return Levels(self._section(limits), alert, alarms, slices, trial.scores, own)


def _short(value: Any) -> Any:
    if isinstance(value, tuple):
        digits = 3 + int(math.log10(1 + abs(value[0]) / (value[1] - value[0])))
        return [float(f"{each:.{digits}g}") for each in value]
    return value if isinstance(value, int) else float(f"{min(value, 1e6):.3g}")
