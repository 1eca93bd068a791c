"""Works out a slice's forecasts of continuous variables.

It is a routine of its own, called by address, so that only a config with such a forecast waits for it to compile.
"""

from enum import IntEnum
from functools import cache
from statistics import NormalDist
from typing import Any, NamedTuple

from numba import types

from streamdbn.arrays import Floats, Ints, Records
from streamdbn.config.forecasts import MOMENTS, QUANTILES, STATISTICS
from streamdbn.native.jit import inline, routine
from streamdbn.native.lanes import Pointer, call_routine, pointer, shift
from streamdbn.native.records import records_of
from streamdbn.tracking.continuous.crossings import wait
from streamdbn.tracking.continuous.mixtures import (
    FORECAST,
    chance_beyond,
    gather,
    mix_ahead,
    mix_now,
    quantile,
    write_moments,
)

LIFE_WIDTH = len(STATISTICS)

_forecast_at = records_of(FORECAST)
_FIRST_QUANTILE = len(MOMENTS)
_LEVELS = tuple(QUANTILES.values())
_DEVIATIONS = tuple(map(NormalDist().inv_cdf, _LEVELS))


class Kind(IntEnum):
    MOMENTS = 0
    INTERVAL = 1  # the moments, and then the quantiles
    PAST = 2
    REACHES = 3
    LIFE = 4


class ContinuousForecaster(NamedTuple):
    """All that these forecasts need and that does not depend on the entity."""

    routine: int  # its address, or 0 if there is no such forecast
    forecasts: Records  # [ages, forecasts]
    places: Ints
    rows: Floats
    # Scratch
    gathered: Floats
    components: Floats
    waiting: Floats  # a life that nobody reads, and then what `wait` needs


def _forecast_all(
    forecasts: Pointer,
    number: int,
    places: Pointer,
    rows: Pointer,
    gathered: Pointer,
    components: Pointer,
    waiting: Pointer,
    lane: Pointer,
    lanes: int,
    result: Pointer,
) -> None:
    for index in range(number):
        forecast = _forecast_at(forecasts, index)
        kind = forecast.kind
        waits = kind == Kind.REACHES or kind == Kind.LIFE
        out = shift(result, forecast.column)
        count = gather(forecast, places, lane, lanes, gathered)
        if forecast.slices and not waits:
            made = mix_ahead(forecast, gathered, count, rows, 0, components)
        else:
            made = mix_now(forecast, gathered, count, lane, lanes, components)
        if kind == Kind.MOMENTS or kind == Kind.INTERVAL:
            write_moments(components, made, out)
            if kind == Kind.INTERVAL:
                for k in range(len(_LEVELS)):
                    out[_FIRST_QUANTILE + k] = quantile(components, made, _LEVELS[k], _DEVIATIONS[k])
            continue
        chance = chance_beyond(components, made, forecast.level, forecast.sign, True)
        if waits:
            life = out if kind == Kind.LIFE else waiting
            chance = wait(forecast, gathered, count, places, rows, components, shift(waiting, LIFE_WIDTH), chance, life)
        if kind != Kind.LIFE:
            out[0] = chance
        if forecast.with_complement:
            out[1] = 1 - chance if waits else chance_beyond(components, made, forecast.level, -forecast.sign, False)


@cache
def forecasting_routine() -> Any:
    floats = types.CPointer(types.float64)
    integers = types.CPointer(types.int64)
    signature = types.void(integers, types.int64, integers, *[floats] * 5, types.int64, floats)
    return routine(_forecast_all, signature, "")


@inline
def forecast_continuous(forecaster: ContinuousForecaster, age: int, lane: Pointer, lanes: int, result: Pointer) -> None:
    if not forecaster.routine:
        return
    forecasts = forecaster.forecasts[min(age, len(forecaster.forecasts) - 1)]
    tables = (pointer(forecasts), len(forecasts), pointer(forecaster.places), pointer(forecaster.rows))
    scratch = (pointer(forecaster.gathered), pointer(forecaster.components), pointer(forecaster.waiting))
    call_routine(forecaster.routine, tables + scratch + (lane, lanes, result))
