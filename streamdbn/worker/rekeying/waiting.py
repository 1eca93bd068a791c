"""The messages that have been routed and not yet moved, of all a mover's sources, as columns."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdbn.arrays import Floats, Ints
from streamdbn.ingest.rejections import Rejection
from streamdbn.ingest.routing import Routed


class Arrival(NamedTuple):
    """Some messages, each source's in their order. A rejection's position is its message's index here."""

    sources: Ints
    offsets: Ints
    times: Floats
    routed: Routed


class Taken(NamedTuple):
    """One entry for each record, in each but `rejected`."""

    places: Ints  # of its message, among those that were chosen
    sources: Ints
    offsets: Ints
    keys: NDArray[Any]
    values: NDArray[Any]
    rejected: list[tuple[int, Rejection]]  # each with its source


class Waiting:
    """Owns those messages and their records, in the order of their arrival."""

    def __init__(self) -> None:
        self.sources = np.zeros(0, np.int64)
        self.offsets = np.zeros(0, np.int64)
        self.times = np.zeros(0)
        self._counts = np.zeros(0, np.int64)  # of each message's records
        self._faulty = np.zeros(0, bool)  # whether it has a rejection
        self._keys = np.zeros(0, object)
        self._values = np.zeros(0, object)
        self._rejected: dict[tuple[int, int], list[Rejection]] = defaultdict(list)  # by source and offset

    def add(self, arrivals: list[Arrival]) -> None:
        parts = [(self.sources, self.offsets, self.times, self._counts, self._faulty, self._keys, self._values)]
        for sources, offsets, times, routed in arrivals:
            faulty = np.zeros(len(offsets), bool)
            for rejection in routed.rejected:
                faulty[rejection.position] = True
                offset = offsets.item(rejection.position)
                self._rejected[sources.item(rejection.position), offset].append(rejection._replace(position=offset))
            counts = np.bincount(routed.indices, minlength=len(offsets))
            parts.append((sources, offsets, times, counts, faulty, _objects(routed.keys), _objects(routed.values)))
        columns = map(np.concatenate, zip(*parts, strict=True))
        self.sources, self.offsets, self.times, self._counts, self._faulty, self._keys, self._values = columns

    def take(self, chosen: Ints) -> Taken:
        """Removes those messages, and gives their records in that order."""
        counts = self._counts[chosen]
        places = np.arange(len(chosen)).repeat(counts)
        messages = chosen[places]
        records = np.arange(len(places)) + (self._counts.cumsum()[chosen] - counts.cumsum())[places]
        faulty = chosen[self._faulty[chosen]]
        rejected = [
            (source, rejection)
            for source, offset in zip(self.sources[faulty].tolist(), self.offsets[faulty].tolist(), strict=True)
            for rejection in self._rejected.pop((source, offset))
        ]
        taken = Taken(
            places, self.sources[messages], self.offsets[messages], self._keys[records], self._values[records], rejected
        )
        self._remove(chosen)
        return taken

    def _remove(self, chosen: Ints) -> None:
        stays = np.ones(len(self.offsets), bool)
        stays[chosen] = False
        record_stays = stays.repeat(self._counts)
        self._keys = self._keys[record_stays]
        self._values = self._values[record_stays]
        self.sources = self.sources[stays]
        self.offsets = self.offsets[stays]
        self.times = self.times[stays]
        self._counts = self._counts[stays]
        self._faulty = self._faulty[stays]


def _objects(values: list[bytes]) -> NDArray[Any]:
    return np.fromiter(values, object, len(values))
