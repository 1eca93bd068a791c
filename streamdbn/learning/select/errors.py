"""How far a model's predictions were from a history's readings, which is what an alert's levels are set from."""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from streamdbn.arrays import Floats, Ints
from streamdbn.config import Config
from streamdbn.files.parts import History
from streamdbn.files.playback import Progress
from streamdbn.learning.evaluate.backtest import run_backtest
from streamdbn.learning.history.histories import Flags, Histories


@dataclass(frozen=True)
class Errors:
    histories: Histories  # with the readings
    ages: Ints  # [rows]
    sensors: list[str]
    residuals: NDArray[np.float32]  # [rows, sensors]: the value less its prediction, or NaN
    sds: NDArray[np.float32]  # [rows, sensors]: of the prediction
    mode: str | None = None  # the regime by which normals are kept apart
    modes: Ints | None = None  # [rows]
    drifting: frozenset[str] = frozenset()
    persistence: dict[str, float] = field(default_factory=dict)  # the sum of a sensor's weights on its own past
    baselines: dict[str, tuple[float, float]] = field(default_factory=dict)  # where machines do not differ

    def without(self, rows: Flags) -> "Errors":
        return replace(self, residuals=np.where(rows[:, None], np.float32("nan"), self.residuals))

    def standard(self, sensor: int) -> Floats:
        return (self.residuals[:, sensor] / self.sds[:, sensor]).astype(float)


def errors_in_stream(config: Config, history: History, progress: Progress) -> Errors:
    """Those of the sensors in `publish.expected`, for a model whose predictions take the filter to work out."""
    backtest = run_backtest(config, history, (), None, progress)
    sensors = list(config.expected)

    def published(key: str) -> Floats:
        return backtest.values[:, [config.numbers.index(("expected", name, key)) for name in sensors]]

    read = np.where(np.isinf(published("read")), np.nan, published("read"))
    histories = backtest.histories.updated(dict(zip(sensors, read.T, strict=True)))
    residuals = np.ascontiguousarray(read - published("mean"), np.float32)
    return Errors(histories, histories.ages, sensors, residuals, np.ascontiguousarray(published("sd"), np.float32))
