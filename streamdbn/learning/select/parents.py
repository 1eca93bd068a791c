"""Chooses the parents of one sensor, one at a time, for as long as each raises its held-out likelihood."""

import math
from collections.abc import Sequence

import numpy as np

from streamdbn.arrays import Floats, Ints
from streamdbn.learning.select.lagged import FOLDS, Lagged, centred, group_weights
from streamdbn.model import Node

MOST_PARENTS = 12
_MOST_CELLS = 3_000_000  # of the sample that parents are chosen on
_FEWEST_ROWS = 2_000
_MOST_ROWS = 20_000
# The least gain in log likelihood for each slice. A parent from another sensor also passes on that sensor's faults.
_OWN_GAIN = 0.002
_OTHER_GAIN = 0.01
_LEAST_COMPLETE = 0.3  # the share of a sensor's readings whose parents were all read
_RIDGE = 1e-10
_FEWEST_FOR_EACH = 10  # rows for each parent


class Candidates:
    """Owns a sample of rows of one mode, with every value that could be a parent.

    Each is taken less its mean over a span of time, since any two sensors that drift would seem to follow each other.
    """

    def __init__(self, lagged: Lagged, rows: Ints, nodes: Sequence[Node]) -> None:
        rows = lagged.sample(rows, min(max(_MOST_CELLS // len(nodes), _FEWEST_ROWS), _MOST_ROWS))
        self._nodes = list(nodes)
        self._places = {node: place for place, node in enumerate(nodes)}
        self._folds = lagged.folds[rows]
        self._groups = lagged.groups(rows)
        self._values = np.empty((len(nodes), len(rows)))
        spans = lagged.spans(rows)
        for place, node in enumerate(nodes):
            values = lagged.at(node, rows)
            self._values[place] = centred(values, spans)
        self._read = ~np.isnan(self._values)
        self._values[~self._read] = 0.0
        self._squares = self._values**2
        self._read_bits = np.packbits(self._read, axis=1)

    def choose(self, sensor: str, pools: Sequence[Sequence[Node]]) -> list[Node]:
        """Each pool is drawn on before the next. Parents that later ones make idle are dropped at the end."""
        chosen: list[int] = []
        target = self._places[Node(sensor)]
        if self._values[target].std() == 0:
            return []
        spread = np.where(self._read[target], self._values[target], np.nan)
        weights = group_weights(spread, self._groups) * self._read[target]
        for pool in pools:
            places = [self._places[node] for node in pool]
            while len(chosen) < MOST_PARENTS and (best := self._best(target, chosen, places, weights)) is not None:
                if self._gain(target, chosen, best, weights) <= 0:
                    break
                chosen.append(best)
        for place in list(chosen):
            others = [each for each in chosen if each != place]
            if self._gain(target, others, place, weights) <= 0:
                chosen = others
        return [self._nodes[place] for place in sorted(chosen)]

    def _best(self, target: int, chosen: list[int], places: list[int], weights: Floats) -> int | None:
        """The one that explains most of what the chosen leave, on the rows where it and they were read."""
        complete = self._read[[target, *chosen]].all(axis=0)
        counts = np.bitwise_count(self._read_bits & np.packbits(complete)).sum(axis=1)
        fewest = max(_LEAST_COMPLETE * self._read[target].sum(), _FEWEST_FOR_EACH * (len(chosen) + 1))
        counts[chosen] = 0
        places = np.compress(counts[places] >= fewest, places).tolist()
        if not places:
            return None
        roots = np.sqrt(weights * complete)
        basis = np.linalg.qr((self._values[chosen] * roots).T)[0]
        left = self._values[target] * roots
        left = left - basis @ (left @ basis)
        # A range of the candidates is not copied, as a choice of them would be.
        first = min(places)
        among = slice(first, max(places) + 1)
        products = self._values[among] @ (np.column_stack([left, basis]) * roots[:, None])
        squares = self._squares[among] @ roots**2
        unexplained = squares - (products[:, 1:] ** 2).sum(axis=1)
        is_new = unexplained > 1e-10 * squares
        gains = np.divide(products[:, 0] ** 2, unexplained, out=np.zeros_like(squares), where=is_new)
        gains = gains[np.array(places) - first]
        return places[int(gains.argmax())] if gains.max() else None

    def _gain(self, target: int, chosen: list[int], added: int, weights: Floats) -> float:
        """In held-out log likelihood, beyond what a parent must bring."""
        places = [*chosen, added, target]
        complete = self._read[places].all(axis=0)
        table = self._values[places] * np.sqrt(weights * complete)
        sums = np.array([(own := table[:, self._folds == fold]) @ own.T for fold in range(FOLDS)])
        count = int(complete.sum())
        ratio = _held_out_squares(sums, len(chosen)) / _held_out_squares(sums, len(chosen) + 1)
        least = _OWN_GAIN if self._nodes[added].name == self._nodes[target].name else _OTHER_GAIN
        # Among many candidates, the best gains something by chance.
        return count * math.log(ratio) / 2 - max(least * count, 2 * math.log(len(self._nodes) + 1))


def solved(whole: Floats, count: int, held_out: Floats | float = 0.0) -> Floats:
    """The least-squares weights of the first `count` columns for the last, from their sums of products."""
    scales = np.sqrt(np.diag(whole)[:count])
    scales = np.where(scales > 0, scales, 1.0)
    sums = whole - held_out
    # A column that varies only in the rows that are held out gets no weight.
    correlations = sums[:count, :count] / np.outer(scales, scales) + _RIDGE * np.eye(count)
    weights: Floats = np.linalg.solve(correlations, sums[:count, -1] / scales) / scales
    return weights


def _held_out_squares(sums: Floats, count: int) -> float:
    """`sums` are those of each fold."""
    whole = sums.sum(axis=0)
    total = 1e-12 * whole[-1, -1] + 1e-300
    for own in sums:
        weights = solved(whole, count, own)
        total += max(own[-1, -1] - 2 * weights @ own[:count, -1] + weights @ own[:count, :count] @ weights, 0)
    return float(total)
