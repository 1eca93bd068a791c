"""Which rows are scored, and which of them stand or fall together."""

from enum import StrEnum

import numpy as np

from streamdbn.arrays import Floats, Ints
from streamdbn.config import Config, Time
from streamdbn.durations import format_time
from streamdbn.errors import EvidenceError
from streamdbn.learning.evaluate.backtest import Backtest
from streamdbn.learning.evaluate.options import Since
from streamdbn.learning.evaluate.rows import entity_numbers
from streamdbn.learning.history.histories import Flags, Histories

_OUTAGE = 10  # times the usual wait for a reading
_FEWEST_GROUPS = 8  # of machines or histories, if they are to be resampled
_MOST_GROUPS = 1000
_MOST_BLOCKS = 20
_SHORTEST_BLOCK = 10  # slices


class Resampled(StrEnum):
    MACHINES = "machines"
    HISTORIES = "histories"
    BLOCKS = "blocks of time"


class Scope:
    """Owns the choice of rows to score, and their groups. An interval takes the groups to be independent."""

    def __init__(self, config: Config, backtest: Backtest, since: Since | None) -> None:
        histories = backtest.histories
        self.first_slice = None if since is None else _first_slice(since, histories, config.time)
        self.scored: Flags = np.ones(len(histories.numbers), bool)
        if self.first_slice is not None:
            self.scored = histories.numbers >= self.first_slice
        published = backtest.published
        self.usual_wait = _usual_wait(published)  # for a reading, in slices
        # A machine that is not reporting can raise no false alarm, so that time must not dilute the rate.
        self.in_service: Flags = self.scored & ~_outages(published, _OUTAGE * self.usual_wait)
        self.resampled, self._groups = self._grouped(histories, _reach(config, histories, self.usual_wait))
        self.group_count = int(self._groups.max()) + 1

    def _grouped(self, histories: Histories, reach: int) -> tuple[Resampled, Ints]:
        """Also gives the group of each scored row."""
        owners = histories.owners[self.scored]
        choices = {Resampled.MACHINES: entity_numbers(histories)[owners], Resampled.HISTORIES: owners}
        for resampled, members in choices.items():
            _, groups, sizes = np.unique(members, return_inverse=True, return_counts=True)
            # One long history and many short ones are little better than one.
            if sizes.sum() ** 2 >= _FEWEST_GROUPS * (sizes**2).sum():
                return resampled, groups % _MOST_GROUPS
        blocks = np.clip(len(owners) // max(2 * reach, _SHORTEST_BLOCK), 1, _MOST_BLOCKS)
        return Resampled.BLOCKS, np.arange(len(owners)) * blocks // len(owners)

    def totals(self, amounts: Floats | Flags) -> Floats:
        """[rows] to [groups]"""
        return np.bincount(self._groups, amounts[self.scored], self.group_count).astype(float)


def slice_name(time: Time, number: int) -> str:
    return format_time(number * time.slice + time.offset) if time.slice else f"step {number:,}"


def _first_slice(since: Since, histories: Histories, time: Time) -> int:
    last = int(histories.numbers.max())
    first = last + 1 - since.slices if since.from_end else since.slices
    if first > last:
        raise EvidenceError(
            f"`since` leaves nothing to score: the history ends at {slice_name(time, last)}. Give an earlier time."
        )
    return max(first, int(histories.numbers.min()))


def _usual_wait(published: Flags) -> int:
    waits = np.diff(np.flatnonzero(published))
    return int(np.median(waits)) if len(waits) else 1


def _outages(published: Flags, longest: int) -> Flags:
    """The empty rows of each wait that is longer than so many slices."""
    waits = np.diff(np.flatnonzero(published), prepend=0, append=len(published))
    found: Flags = ~published & (waits > longest)[published.cumsum()]
    return found


def _reach(config: Config, histories: Histories, usual_wait: int) -> int:
    """For about how many slices one mistake goes on being made. A block of time must be longer."""
    whole_life = int(np.median(histories.lengths))
    horizons = [whole_life if each.slices is None else each.slices for each in config.forecasts.values()]
    return max([*horizons, config.surprise.memory * usual_wait if config.scored else 0])
