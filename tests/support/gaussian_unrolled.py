"""The oracle for continuous parents: the joint Gaussian of the unrolled network, for each path of its discrete
variables. It shares no code with the product.

A model is the mapping of a model file, with numbers as nested lists. Evidence is a list with one mapping for each
slice, from a variable to a reading, a state's name, or {"likelihood": {...}}. A regime or a covariate that a slice
leaves out keeps its value. A node is (name, slice), and a static variable has the one node (name, 0).

A Student-t is allowed where it is exact: read, with every continuous parent read, or else unread and childless.
"""

import math
from dataclasses import dataclass

import numpy as np

from tests.support.unrolled import law_at, node


def is_input(entry):
    return "regime" in entry or "covariate" in entry


def is_gaussian(entry):
    """Whether it is a continuous variable with a density."""
    return "states" not in entry and not is_input(entry)


def born_in(spec, t):
    """The variables that have a new node in slice t, parents first."""
    waiting = [name for name, entry in spec["variables"].items() if t == 0 or not entry.get("static")]
    order = []
    while waiting:
        name = next(n for n in waiting if not set(law_at(spec["variables"][n], t).get("parents", [])) & set(waiting))
        waiting.remove(name)
        order.append(name)
    return order


def input_values(spec, evidence):
    """The value of each regime's and each covariate's node. A state is given by its position."""
    values = {}
    for name, entry in spec["variables"].items():
        if not is_input(entry):
            continue
        value = entry.get("regime", entry.get("covariate"))["default"]
        for t, found in enumerate(evidence):
            value = found.get(name, value)
            values[name, t] = entry["states"].index(value) if "regime" in entry else float(value)
    return values


def state_likelihoods(entry, given):
    if given is None:
        return np.ones(len(entry["states"]))
    weights = given["likelihood"] if isinstance(given, dict) else {given: 1}
    return np.array([float(weights.get(state, 0)) for state in entry["states"]])


def extend(spec, path, t, found):
    """Each way to go on from `path` into slice t, as (path, log of its chance times the discrete evidence's)."""
    ways = [(path, 0.0)]
    for name in born_in(spec, t):
        entry = spec["variables"][name]
        if "states" not in entry or is_input(entry):
            continue
        distribution = law_at(entry, t)
        parents = [node(spec, parent, t) for parent in distribution.get("parents", [])]
        longer = []
        for way, log_weight in ways:
            row = np.array(distribution["table"], float)[tuple(way[parent] for parent in parents)]
            for state in np.flatnonzero(row):
                longer.append((way | {node(spec, name, t): int(state)}, log_weight + math.log(row[state] / row.sum())))
        ways = longer
    for name, given in found.items():
        entry = spec["variables"][name]
        if "states" in entry and not is_input(entry):
            weights = state_likelihoods(entry, given)
            chosen = [(way, log_weight, weights[way[node(spec, name, t)]]) for way, log_weight in ways]
            ways = [(way, log_weight + math.log(weight)) for way, log_weight, weight in chosen if weight]
    return ways


@dataclass
class Regression:
    """A continuous node on one discrete path: `offset`, plus `weights` times other nodes, plus noise."""

    offset: float  # with the covariates' share
    weights: dict
    scale: float
    df: float | None

    @property
    def variance(self):
        if self.df is None:
            return self.scale**2
        return self.scale**2 * self.df / (self.df - 2)

    def log_density(self, residual):
        square = (residual / self.scale) ** 2
        if self.df is None:
            return -square / 2 - math.log(self.scale * math.sqrt(2 * math.pi))
        constant = math.lgamma((self.df + 1) / 2) - math.lgamma(self.df / 2) - math.log(self.df * math.pi) / 2
        return constant - math.log(self.scale) - (self.df + 1) / 2 * math.log1p(square / self.df)


def regression(spec, name, t, path):
    """`path` holds the discrete nodes and the inputs."""
    distribution = law_at(spec["variables"][name], t)
    density = distribution.get("gaussian") or distribution["student_t"]
    parents = distribution.get("parents", [])
    states = [path[node(spec, p, t)] for p in parents if "states" in spec["variables"][p.partition("@")[0]]]

    def pick(numbers):
        numbers = np.array(numbers, float)
        return float(numbers[tuple(states[: numbers.ndim])])

    offset = pick(density["mean"])
    weights = {}
    for parent, weight in density.get("weights", {}).items():
        source = node(spec, parent, t)
        if "covariate" in spec["variables"][source[0]]:
            offset += pick(weight) * path[source]
        else:
            weights[source] = pick(weight)
    if "sd" in density:
        return Regression(offset, weights, pick(density["sd"]), None)
    return Regression(offset, weights, pick(density["scale"]), pick(density["df"]))


def continuous_readings(spec, evidence):
    return {
        node(spec, name, t): float(value)
        for t, found in enumerate(evidence)
        for name, value in found.items()
        if is_gaussian(spec["variables"][name]) and value is not None
    }


def _condition(spec, nodes, path, readings):
    """(log density of the readings, mean, covariance) of `nodes`, on one path."""
    place = {each: k for k, each in enumerate(nodes)}
    regressions = [regression(spec, name, t, path) for name, t in nodes]
    arcs = np.zeros((len(nodes), len(nodes)))
    for row, each in zip(arcs, regressions, strict=True):
        for source, weight in each.weights.items():
            row[place[source]] = weight

    # A Student-t that was read has a Gaussian stand-in, whose density is then exchanged for its own.
    variances = np.array(
        [each.variance if own not in readings else each.scale**2 for own, each in zip(nodes, regressions, strict=True)]
    )
    log_density = 0.0
    for own, each in zip(nodes, regressions, strict=True):
        if each.df is not None and own in readings:
            residual = readings[own] - each.offset - sum(w * readings[source] for source, w in each.weights.items())
            log_density += each.log_density(residual) - Regression(0, {}, each.scale, None).log_density(residual)
        elif each.df is not None:
            assert not arcs[:, place[own]].any(), f"{own} is an unread Student-t with children"

    # The joint's precision is (I - arcs)' D^-1 (I - arcs), and its density is the product of the regressions'.
    whitened = (np.eye(len(nodes)) - arcs) / np.sqrt(variances)[:, None]
    targets = np.array([each.offset for each in regressions]) / np.sqrt(variances)
    unread = [k for k, each in enumerate(nodes) if each not in readings]
    mean = np.array([readings.get(each, 0.0) for each in nodes])
    orthogonal, triangle = np.linalg.qr(whitened[:, unread])
    root = np.linalg.inv(triangle)
    mean[unread] = root @ orthogonal.T @ (targets - whitened @ mean)
    covariance = np.zeros_like(arcs)
    covariance[np.ix_(unread, unread)] = root @ root.T

    residuals = whitened @ mean - targets
    log_density -= (residuals @ residuals + np.log(variances).sum() + len(readings) * math.log(2 * math.pi)) / 2
    log_density -= np.log(np.abs(np.diag(triangle))).sum()
    return log_density, mean, covariance


class Mixture:
    """A posterior: for each discrete path, its chance and a Gaussian over the continuous `nodes`."""

    def __init__(self, spec, last, nodes, paths, log_weights, means, covariances):
        self.spec = spec
        self.last = last
        self.nodes = nodes
        self.paths = paths
        self.log_evidence = float(np.logaddexp.reduce(log_weights))
        self.chances = np.exp(np.array(log_weights) - self.log_evidence)
        self.means = np.array(means)
        self.covariances = np.array(covariances)

    def components(self, name, t=None):
        """(chances, means, standard deviations) of one continuous variable, with an entry for each path."""
        k = self.nodes.index(node(self.spec, name, self.last if t is None else t))
        return self.chances, self.means[:, k], np.sqrt(np.maximum(self.covariances[:, k, k], 0))

    def moments(self, nodes):
        """The mean and covariance of several continuous nodes."""
        places = [self.nodes.index(each) for each in nodes]
        mean = self.chances @ self.means[:, places]
        apart = self.means[:, places] - mean
        within = np.tensordot(self.chances, self.covariances[:, places][:, :, places], 1)
        return mean, within + (self.chances * apart.T) @ apart

    def posterior(self, names, t=None):
        """As a record publishes it, for slice t. The default is the last slice."""
        t = self.last if t is None else t
        return {name: self._marginal(name, t) for name in names}

    def _marginal(self, name, t):
        own = node(self.spec, name, t)
        states = self.spec["variables"][name].get("states")
        if states is None:
            mean, covariance = self.moments([own])
            return {"mean": float(mean[0]), "sd": math.sqrt(max(covariance[0, 0], 0))}
        chances = np.bincount([path[own] for path in self.paths], self.chances, len(states))
        return dict(zip(states, chances.tolist(), strict=True))


def unroll(spec, evidence):
    """The posterior of every node given all the evidence. Add empty slices to look ahead."""
    ways = [(input_values(spec, evidence), 0.0)]
    for t, found in enumerate(evidence):
        ways = [(longer, before + step) for path, before in ways for longer, step in extend(spec, path, t, found)]
    nodes = [
        (name, t) for t in range(len(evidence)) for name in born_in(spec, t) if is_gaussian(spec["variables"][name])
    ]
    readings = continuous_readings(spec, evidence)
    paths = [path for path, _ in ways]
    log_densities, means, covariances = zip(*(_condition(spec, nodes, path, readings) for path in paths), strict=True)
    log_weights = np.add([log_weight for _, log_weight in ways], log_densities)
    return Mixture(spec, len(evidence) - 1, nodes, paths, log_weights, means, covariances)


def filtered(spec, evidence, names):
    """For each slice, {"posterior": ..., "log_likelihood": ...} given the evidence up to it."""
    records = []
    before = 0.0
    for t in range(len(evidence)):
        mixture = unroll(spec, evidence[: t + 1])
        records.append({"posterior": mixture.posterior(names), "log_likelihood": mixture.log_evidence - before})
        before = mixture.log_evidence
    return records


def smoothed(spec, evidence, names):
    """For each slice, the posterior given all the evidence."""
    mixture = unroll(spec, evidence)
    return [mixture.posterior(names, t) for t in range(len(evidence))]
