"""Lays a recording's slices out as histories, with a row for each empty slice too."""

from collections.abc import Iterator, Sequence

import numpy as np

from streamdbn.arrays import Floats, Ints
from streamdbn.errors import EvidenceError
from streamdbn.files.events import Event
from streamdbn.learning.history.histories import Ending, Histories, as_likelihoods
from streamdbn.learning.history.lives import with_events
from streamdbn.learning.history.recording import Recording
from streamdbn.model import Role
from streamdbn.model.components import RENEWED, regime_of
from streamdbn.tape.operations import SOFT
from streamdbn.tracking.compiled import CompiledModel
from streamdbn.tracking.timing import scheduled_states
from streamdbn.tracking.window.slicing import Repeats

MOST_CELLS = 200_000_000  # slices times columns


def lay_out(
    compiled: CompiledModel, recording: Recording, events: Sequence[Event] | None = None
) -> tuple[Histories, Ints]:
    """Also gives the row of each of the recording's slices."""
    if not len(recording.numbers):
        raise EvidenceError("The history has resets, but no readings. Check its columns against the model's variables.")
    begins = recording.ages == 0
    steps = np.where(begins, 1, np.diff(recording.ages, prepend=0))
    _check_size(steps.sum(dtype=float), len(compiled.columns.variables))
    rows = steps.cumsum() - 1
    size = rows[-1] + 1
    numbers = np.repeat(recording.numbers - rows, np.diff(rows, append=size)) + np.arange(size)
    lives = recording.slice_lives[begins]
    life_goes_on = np.diff(lives, append=-1) == 0
    histories = Histories(
        entities=[recording.names[k] for k in recording.lives.entities[lives]],
        starts=np.append(rows[begins], size),
        numbers=numbers,
        columns={},
        likelihoods={},
        endings=np.where(life_goes_on, Ending.GAP, recording.lives.endings[lives]),
    )
    for column, rule in enumerate(compiled.slicing.repeats):
        add_column = _add_each_reading if rule == Repeats.EACH else _add_merged_reading
        add_column(histories, compiled, recording, rows, column)
    histories.columns.update(_scheduled(compiled, numbers))
    for component in compiled.config.model.components:
        histories.renewals[component] = histories.columns.get(regime_of(component), np.zeros(size)) == RENEWED
    if events is not None:
        histories = with_events(histories, events, compiled.config.time)
    return histories, rows


def _check_size(slices: float, width: int) -> None:
    if slices * width > MOST_CELLS:
        raise EvidenceError(
            f"With their gaps, the histories span {slices:,.0f} slices of {width:,} readings, past the limit of "
            f"{MOST_CELLS:,} in all. Use part of the history or a longer `time.slice`; shorten the gaps with "
            "`time.max_gap` or `time.gaps: pause`; or use `time.repeats: mean` in place of `each`."
        )


def _code_soft(histories: Histories, name: str, values: Floats, likelihoods: Floats) -> None:
    """Gives each soft value the code of its likelihoods, which are in order."""
    histories.likelihoods[name], places = np.unique(likelihoods, axis=0, return_inverse=True)
    values[values == SOFT] = -1 - places.ravel()


def _add_merged_reading(
    histories: Histories, compiled: CompiledModel, recording: Recording, rows: Ints, column: int
) -> None:
    variable = compiled.columns.variables[column]
    values = recording.evidence[:, column].copy()
    if variable.discrete:
        first = compiled.columns.soft_at[column]
        likelihoods = recording.evidence[values == SOFT, first : first + len(variable.states)]
        _code_soft(histories, variable.name, values, likelihoods)
    if not np.isnan(values).all():
        histories.columns[variable.name] = np.full(len(histories.numbers), np.nan)
        histories.columns[variable.name][rows] = values


def _add_each_reading(
    histories: Histories, compiled: CompiledModel, recording: Recording, rows: Ints, column: int
) -> None:
    variable = compiled.columns.variables[column]
    name = variable.name
    log = recording.log
    own = np.flatnonzero((log["column"] == column) & (recording.log_slices >= 0))
    own = own[np.lexsort((log["time"][own], recording.log_slices[own]))]
    values = log["value"][own]
    if variable.discrete:
        following = own[values == SOFT, None] + 1 + np.arange(len(variable.states))
        _code_soft(histories, name, values, log["value"][following])
    if not len(own):
        return
    last, *earlier = _layers(rows[recording.log_slices[own]], values, len(histories.numbers))
    histories.columns[name] = last
    if variable.role is Role.SENSOR:
        # Each reading is a fresh draw.
        histories.columns.update({f"{name}@{depth}": layer for depth, layer in enumerate(earlier, 1)})
    elif earlier:
        # Each is another look at one state.
        known = histories.likelihoods[name]
        several = ~np.isnan(earlier[0])
        product = np.prod([as_likelihoods(layer[several], known) for layer in [last, *earlier]], axis=0)
        last[several] = -1 - len(known) - np.arange(len(product))
        histories.likelihoods[name] = np.concatenate([known, product])


def _layers(rows: Ints, values: Floats, size: int) -> Iterator[Floats]:
    """For readings in order of row and time: each row's last reading, then the one before, and so on."""
    depths = np.searchsorted(rows, rows, side="right") - 1 - np.arange(len(rows))
    for depth in range(depths.max() + 1):
        _check_size(size, depth + 1)
        layer = np.full(size, np.nan)
        layer[rows[depths == depth]] = values[depths == depth]
        yield layer


def _scheduled(compiled: CompiledModel, numbers: Ints) -> dict[str, Floats]:
    names = [variable.name for variable in compiled.columns.variables if variable.scheduled]
    if not names:
        return {}
    distinct, places = np.unique(numbers, return_inverse=True)
    states = list(map(scheduled_states(compiled.config, compiled.columns), distinct.tolist()))
    return {name: np.array([each[name] for each in states])[places] for name in names}
