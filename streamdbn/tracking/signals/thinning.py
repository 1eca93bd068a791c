"""Chooses which of a record's posts are published, under `publish.when` and `publish.min_change`."""

from typing import NamedTuple

import numpy as np

from streamdbn.arrays import Floats, Ints, Record
from streamdbn.config import Config
from streamdbn.native.jit import inline
from streamdbn.native.lanes import bits_of, float_of
from streamdbn.tracking.result_columns import ResultColumns
from streamdbn.tracking.state import DUE, UNSEEN, Fleet, Work


class Thinning(NamedTuple):
    by_slice: bool
    min_change: float
    columns: Ints  # of the results that must move
    reference: int  # where an entity's watch has 1 if it has published any, and then the last such results


def read_thinning(config: Config, result_columns: ResultColumns, reference: int) -> Thinning:
    lives = {name for name, forecast in config.forecasts.items() if forecast.kind == "until"}
    columns = [
        column
        for (part, *keys), column in result_columns.columns.items()
        if config.publish.min_change and (part == "posterior" or (part == "forecast" and keys[0] not in lives))
    ]
    return Thinning(config.publish.when == "slice", config.publish.min_change, np.array(columns, np.int64), reference)


@inline
def _has_moved(thinning: Thinning, reference: Ints, result: Floats) -> bool:
    moved = not reference[0]
    for k, column in enumerate(thinning.columns):
        moved |= abs(result[column] - float_of(reference[1 + k])) >= thinning.min_change
    return moved


@inline
def thin(thinning: Thinning, fleet: Fleet, work: Work, job: Record, order: Ints, reset: bool) -> None:
    """Before the job's commit. A slice that has been published is published again whenever it is revised."""
    entity, reference = fleet.entities[job.row], fleet.watch[job.row, thinning.reference :]
    ripe = max(job.position, job.closed + job.closing) if thinning.by_slice else job.length
    entity.due = ripe < job.length
    if reset and thinning.min_change:
        reference[0] = 0
    for position in range(job.first, job.length):
        index = job.first_post + position - job.first
        slot, post, result = fleet.slots[order[position]], work.posts[index], work.results[index]
        post.shown = position < ripe
        if post.shown and thinning.min_change:
            post.shown = post.restarted or not slot.flags & UNSEEN or _has_moved(thinning, reference, result)
            for k in range(len(thinning.columns) if post.shown else 0):
                reference[0], reference[1 + k] = 1, bits_of(result[thinning.columns[k]])
        slot.flags = 0 if post.shown else slot.flags & UNSEEN | DUE * (position >= ripe)
