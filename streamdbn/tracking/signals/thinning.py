"""Chooses which of a record's posteriors are published, under `publish.when` and `publish.min_change`."""

from typing import NamedTuple

import numpy as np

from streamdbn.arrays import Floats, Ints, Record
from streamdbn.config import Config
from streamdbn.config.forecasts import NumberPath
from streamdbn.native.jit import inline
from streamdbn.native.lanes import bits_of, float_of
from streamdbn.tracking.cache import EntityCache
from streamdbn.tracking.result_columns import ResultColumns
from streamdbn.tracking.state import Kind
from streamdbn.tracking.work import NONE, Work


class Thinning(NamedTuple):
    by_slice: bool
    min_change: float
    columns: Ints  # of the results that must move
    units: Ints  # for each: the column of the sd in which a mean's move is measured, or NONE


def compared_paths(config: Config) -> list[NumberPath]:
    """The probabilities and the means that `min_change` looks at."""
    if not config.publish.min_change:
        return []
    return [
        path
        for path in config.numbers
        if _is_compared(config, path) and (path[-1] == "mean" or not _is_of_value(config, path))
    ]


def _is_compared(config: Config, path: NumberPath) -> bool:
    return path[0] == "posterior" or (path[0] == "forecast" and config.forecasts[path[1]].kind != "until")


def _is_of_value(config: Config, path: NumberPath) -> bool:
    if path[0] == "posterior":
        return not config.model.variables[path[1]].discrete
    return config.forecasts[path[1]].kind == "value"


def read_thinning(config: Config, results: ResultColumns) -> Thinning:
    paths = compared_paths(config)
    columns = np.array([results.columns[path] for path in paths], np.int64)
    units = [results.columns[*path[:-1], "sd"] if _is_of_value(config, path) else NONE for path in paths]
    return Thinning(config.publish.when == "slice", config.publish.min_change, columns, np.array(units, np.int64))


@inline
def _has_moved(thinning: Thinning, published: Ints, results: Floats) -> bool:
    moved = not published[0]
    for k, column in enumerate(thinning.columns):
        change = abs(results[column] - float_of(published[1 + k]))
        unit = 1.0 if thinning.units[k] == NONE else results[thinning.units[k]]
        moved |= change > 0 and change >= thinning.min_change * unit
    return moved


@inline
def _remember(thinning: Thinning, published: Ints, results: Floats) -> None:
    for k, column in enumerate(thinning.columns):
        published[0] = 1
        published[1 + k] = bits_of(results[column])


@inline
def thin(thinning: Thinning, cache: EntityCache, work: Work, job: Record, order: Ints) -> None:
    """Before the job's commit. A slice that has been published is published again whenever it is revised."""
    published = cache.published[job.row]
    first_held = max(job.position, job.retired + job.retiring) if thinning.by_slice else job.length
    cache.entities[job.row].has_due = first_held < job.length
    if job.kind == Kind.RESET:
        published[0] = 0
    for position in range(job.first_published, job.length):
        index = job.first_posterior + position - job.first_published
        posterior = work.posteriors[index]
        slot = cache.slots[order[position]]
        slot.due = position >= first_held
        posterior.shown = not slot.due
        if posterior.shown and thinning.min_change:
            results = work.results[index]
            posterior.shown = posterior.restarted or not slot.unseen or _has_moved(thinning, published, results)
            if posterior.shown:
                _remember(thinning, published, results)
        if posterior.shown:
            slot.unseen = False
