"""A start for EM: a guess at each hidden variable in each slice, to be entered as soft evidence for one iteration.

Chains are guessed first, then other changing variables, then static ones. Each takes what it explains out of its
children's readings, so that the next finds something else.
"""

import numpy as np
from numpy.typing import NDArray

from streamdbn.arrays import Floats, Ints
from streamdbn.learning.fit.em_network import Distributions, Network
from streamdbn.learning.history.histories import Histories
from streamdbn.model import Node, Table, Variable
from streamdbn.model.distributions.priors import Summary

_DOUBT = 1e-3  # the likelihood of each state but the guessed one
_WILDEST = 60.0  # spreads
_MOST_POINTS = 5_000
_ROUNDS = 15
_CLUSTERINGS = 20
_JITTER = 0.3


class Initialiser:
    """Decides which hidden variables need a guess, and makes one for each of EM's starts."""

    def __init__(
        self, network: Network, histories: Histories, sensors: dict[str, Summary], whole: NDArray[np.bool_]
    ) -> None:
        """`whole` says which histories ran to a known end."""
        self._network = network
        self._histories = histories
        self._sensors = sensors
        self._whole = whole
        self._model = network.outline.model
        self._owners = histories.owners
        unknowns = network.outline.unknowns
        blank = {name for (name, _), unknown in unknowns.items() if unknown.absent - {"scale", "df"}}
        inputs = {part.name for unknown in unknowns.values() for part in unknown.absent if isinstance(part, Node)}
        # The hidden continuous variables with a weight on them that must be learned from nothing.
        self.weighted = frozenset(name for name in inputs if self._model.variables[name].latent)
        self._blank = blank - {name for name, sensor in sensors.items() if sensor.constant}
        hidden = [self._model.variables[name] for name in self._model.hidden]
        self._guessed = sorted(
            filter(self._needs_guess, hidden), key=lambda v: (v.name not in network.chains, v.static)
        )

    @property
    def needed(self) -> bool:
        return bool(self._guessed)

    def _children(self, name: str) -> list[Variable]:
        variables = self._model.variables.values()
        return [
            v
            for v in variables
            if v.distributions and v.name != name and name in {p.name for p in v.distributions[-1].parents}
        ]

    def _labels(self, variable: Variable) -> Floats:
        """The states that records report, for each slice or, if it is static, each history."""
        codes = self._histories.columns.get(variable.name, np.full(len(self._owners), np.nan))
        codes = np.where(codes >= 0, codes, np.nan)
        return np.fmax.reduceat(codes, self._histories.starts[:-1]) if variable.static else codes

    def _needs_guess(self, variable: Variable) -> bool:
        """Numbers that the user gave for a sensor already say what the states mean."""
        children = {child.name for child in self._children(variable.name)}
        known = (children & set(self._histories.columns)) - self._blank - set(self._model.hidden)
        known -= {name for name, sensor in self._sensors.items() if sensor.constant}
        return bool(children & self._blank) and not known and bool(np.isnan(self._labels(variable)).any())

    def guess(self, attempt: int, random: np.random.Generator) -> Histories:
        left: dict[str, Floats] = {}  # what is still unexplained of each child
        histories = self._histories
        for variable in self._guessed:
            children = [child for child in self._children(variable.name) if child.name in self._blank]
            seen = [c for c in children if c.name in self._histories.columns and c.name not in self._network.chains]
            seen = [child for child in seen if not child.latent]
            left |= {child.name: self._standardised(child) for child in seen if child.name not in left}
            states = self._states(variable, children, [left[child.name] for child in seen], attempt, random)
            if states is not None:
                for child in seen:
                    left[child.name] -= np.nan_to_num(_means(left[child.name], states, len(variable.states)))[states]
                histories = self._entered(histories, variable, states)
        return histories

    def _states(
        self,
        variable: Variable,
        children: list[Variable],
        seen: list[Floats],
        attempt: int,
        random: np.random.Generator,
    ) -> Ints | None:
        """[rows]"""
        count = len(variable.states)
        histories = self._histories
        if variable.name in self._network.chains:
            return self._equal_parts(variable)
        if variable.static and any(child.name in self._network.chains for child in children) and self._whole.any():
            # What sets a chain's pace sets the length of its run. The longest come first.
            ranks = np.argsort(np.argsort(-_likely_lengths(histories, self._whole)))
            return (ranks * count // len(ranks))[self._owners]
        if not seen:
            return None
        points = np.concatenate(seen, axis=1)
        points = _means(points, self._owners, len(histories.entities)) if variable.static else points
        states = _clusters(points, self._labels(variable), count, attempt, random)
        return states[self._owners] if variable.static else states

    def _equal_parts(self, variable: Variable) -> Ints:
        """Over each history, or over each life of the variable's component."""
        histories = self._histories
        whole = self._whole
        if variable.component:
            whole = histories.lives(variable.component).failed
            histories = histories.by_life(variable.component)
        shares = (histories.ages + 0.5) / _likely_lengths(histories, whole)[histories.owners]
        states: Ints = (shares * (len(variable.states) - whole.any())).astype(int)
        return states

    def _standardised(self, child: Variable) -> Floats:
        """[rows, dimensions]"""
        values = self._histories.columns[child.name][:, None]
        if child.discrete:
            return np.where(values >= 0, values == np.arange(len(child.states)), np.nan)
        sensor = self._sensors[child.name]
        distances = (values - sensor.centre) / sensor.spread
        # Far readings keep their order, but a wild one cannot claim a state.
        return np.clip(distances, *np.nanquantile(distances, [0.005, 0.995])).clip(-_WILDEST, _WILDEST)

    def _entered(self, histories: Histories, variable: Variable, states: Ints) -> Histories:
        name = variable.name
        known = histories.likelihoods[variable.name]
        codes = histories.columns.get(name, np.full(len(states), np.nan))
        guessed = ~(codes >= 0) & (states >= 0) & ((histories.ages == 0) | (not variable.static))
        rows = np.concatenate([known, np.maximum(np.eye(len(variable.states)), _DOUBT)])
        return histories.updated({name: np.where(guessed, -1 - len(known) - states, codes)}, {name: rows})

    def jittered(self, distributions: Distributions, random: np.random.Generator) -> Distributions:
        """Breaks the symmetry between the states of a variable that nothing observed bears on directly."""
        changed = dict(distributions)
        for place, distribution in distributions.items():
            if isinstance(distribution, Table) and self._network.unknowns[place].absent:
                table = distribution.probabilities * random.lognormal(0, _JITTER, distribution.probabilities.shape)
                changed[place] = Table(distribution.axes, table / table.sum(axis=-1, keepdims=True))
        return changed


def _likely_lengths(histories: Histories, whole: NDArray[np.bool_]) -> Floats:
    """Each history's length, or a likely one if it was cut short."""
    lengths = histories.lengths
    usual = np.median(lengths[whole]) if whole.any() else 0
    return np.where(whole | (usual == 0), lengths, np.maximum(1.2 * lengths, usual))


def _means(points: Floats, groups: Ints, count: int) -> Floats:
    """[count, dimensions], NaN where a group has no value. A negative group is none."""
    present = ~np.isnan(points) & (groups >= 0)[:, None]
    with np.errstate(invalid="ignore"):
        means = [
            np.bincount(groups[own], column[own], count) / np.bincount(groups[own], None, count)
            for column, own in zip(points.T, present.T, strict=True)
        ]
    return np.column_stack(means)


def _distances(points: Floats, centres: Floats) -> Floats:
    """[points, centres]: squared, over the dimensions that each point has."""
    present = ~np.isnan(points)
    filled = np.nan_to_num(points)
    squares: Floats = (filled**2).sum(axis=1, keepdims=True) - 2 * filled @ centres.T + present @ (centres**2).T
    return np.maximum(squares, 0)


def _centres(sample: Floats, centres: Floats, free: NDArray[np.bool_], random: np.random.Generator) -> Floats:
    """Places the `free` centres by k-means++."""
    for state in np.flatnonzero(free):
        placed = centres[~free | (np.arange(len(free)) < state)]
        far = _distances(sample, placed).min(axis=1) + 1e-12 if len(placed) else np.ones(len(sample))
        centres[state] = np.nan_to_num(sample[random.choice(len(sample), p=far / far.sum())])
    for _ in range(_ROUNDS):
        found = _means(sample, _distances(sample, centres).argmin(axis=1), len(free))
        centres[free] = np.where(np.isnan(found), centres, found)[free]
    return centres


def _clusters(points: Floats, labels: Floats, count: int, attempt: int, random: np.random.Generator) -> Ints:
    """k-means with missing coordinates, where labelled points keep their labels. A point with no coordinate gets -1."""
    usable = ~np.isnan(points).all(axis=1)
    known = np.nan_to_num(labels, nan=-1).astype(int)
    if not usable.any():
        return known
    labelled = _means(points, known, count)
    free = np.asarray(np.isnan(labelled).all(axis=1))
    sample = points[random.permutation(np.flatnonzero(usable))[:_MOST_POINTS]]
    # The first start is the tightest of several clusterings. Later ones take any, for variety.
    tried = [_centres(sample, np.nan_to_num(labelled), free, random) for _ in range(1 if attempt else _CLUSTERINGS)]
    centres = min(tried, key=lambda each: float(_distances(sample, each).min(axis=1).sum()))
    # States are usually listed from low to high, or the other way. It matters where a table has zeros.
    rising = np.argsort(centres[free, 0])
    centres[free] = centres[free][rising if attempt % 2 == 0 else rising[::-1]]
    parts = np.array_split(points, len(points) // _MOST_POINTS + 1)
    nearest = np.concatenate([_distances(part, centres).argmin(axis=1) for part in parts])
    return np.where((known >= 0) | ~usable, known, nearest)
