"""A simulated fleet's evidence records."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec
import numpy as np

from streamdbn.arrays import Floats
from streamdbn.config import Config
from streamdbn.durations import SECOND, format_time
from streamdbn.errors import ConfigError
from streamdbn.model import Variable
from streamdbn.model.components import regime_of
from streamdbn.model.sampling import Sampler
from streamdbn.tape.evidence import Columns
from streamdbn.tracking.timing import scheduled_states

_RECORDS_AT_ONCE = 8192
_DIGITS = 5  # kept beyond a sensor's spread


class Chunk(NamedTuple):
    keys: list[bytes]
    values: list[bytes]
    numbers: range  # of its slices
    truth: dict[str, Floats]  # [slices, entities] for each variable


def _true(variable: Variable, value: float) -> str | float:
    return variable.states[int(value)] if variable.discrete else float(value)


class Simulation:
    """The last slice is the one that holds the present. With `slice: step`, the first is 0."""

    def __init__(self, config: Config, entities: int, slices: int, seed: int, missing: float = 0.0) -> None:
        self._config = config
        self._missing = missing
        self._random = np.random.default_rng([seed, 1])
        self._sampler = Sampler(config.model, entities, seed)
        self.entities = [f"{config.model.name}-{number:0{len(str(entities))}d}" for number in range(1, entities + 1)]
        last = (
            (int(time.time() * SECOND) - config.time.offset) // config.time.slice if config.time.slice else slices - 1
        )
        self.numbers = range(last - slices + 1, last + 1)
        if config.time.slice and self.numbers.start * config.time.slice + config.time.offset < 0:
            raise ConfigError(
                f"{slices:,} slices would begin before 1970. Simulate fewer, or use a shorter `time.slice`."
            )
        self._sensors = [config.model.variables[name] for name in config.model.sensors]
        fields = {f"v{k}": sensor.name for k, sensor in enumerate(self._sensors)}
        resets = [("reset", Any, msgspec.UNSET)] if config.model.components else []
        self._struct = msgspec.defstruct("Record", ["entity", "time", *fields, *resets], rename=fields, gc=False)
        self._regimes = scheduled_states(config, Columns(config.model))

    def chunks(self, slices_at_once: int | None = None) -> Iterator[Chunk]:
        """Slice by slice, with every entity in each."""
        step = slices_at_once or max(1, _RECORDS_AT_ONCE // len(self.entities))
        keys = list(map(str.encode, self.entities))
        encode = msgspec.json.Encoder().encode
        for start in range(0, len(self.numbers), step):
            numbers = self.numbers[start : start + step]
            drawn = [self._sampler.step(self._regimes(number)) for number in numbers]
            truth = {name: np.stack([values[name] for values in drawn]) for name in drawn[0]}
            times = [stamp for stamp in map(self.time_of, numbers) for _ in keys]
            columns = [self._column(sensor, truth[sensor.name].ravel()) for sensor in self._sensors]
            if self._config.model.components:
                columns.append(self._resets(truth))
            records = map(self._struct, self.entities * len(numbers), times, *columns)
            yield Chunk(keys * len(numbers), list(map(encode, records)), numbers, truth)

    def time_of(self, number: int) -> str | int:
        settings = self._config.time
        return format_time(number * settings.slice + settings.offset) if settings.slice else number

    def true_states(self, chunk: Chunk) -> Iterator[dict[str, Any]]:
        variables = [self._config.model.variables[name] for name in self._config.published]
        for t, number in enumerate(chunk.numbers):
            for k, entity in enumerate(self.entities):
                states = {variable.name: _true(variable, chunk.truth[variable.name][t, k]) for variable in variables}
                yield {"entity": entity, "slice": number, "time": self.time_of(number), "states": states}

    def _resets(self, truth: dict[str, Floats]) -> list[Any]:
        resets: list[Any] = [msgspec.UNSET] * next(iter(truth.values())).size
        for component in self._config.model.components:
            for record in np.flatnonzero(truth[regime_of(component)]).tolist():
                resets[record] = [*(resets[record] or []), component]
        return resets

    def _column(self, sensor: Variable, values: Floats) -> list[Any]:
        """msgspec writes NaN as null."""
        absent = self._random.random(len(values)) < (self._missing if sensor.distributions else 0)
        if sensor.discrete:
            return list(np.array([*sensor.states, None], object)[np.where(absent, -1, values).astype(int)])
        if not sensor.densities:
            return list(values.tolist())
        spread = min(density.scale.min() for density in sensor.densities)
        readings: list[float] = np.where(
            absent, np.nan, values.round(_DIGITS - 1 - int(np.floor(np.log10(spread))))
        ).tolist()
        return readings
