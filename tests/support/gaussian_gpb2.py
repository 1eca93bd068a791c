"""A plain second-order generalised pseudo-Bayesian filter (GPB2), for Gaussian densities. It shares no code with the
product. Models and evidence are as in gaussian_unrolled.

The discrete belief is a full table over the recent slices. Each block of continuous variables has one Gaussian for
each of its modes: the newest states of its variables' discrete parents.
"""

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from tests.support.gaussian_unrolled import born_in, extend, input_values, is_gaussian, is_input, regression
from tests.support.unrolled import node


@dataclass
class Gaussian:
    nodes: list
    mean: np.ndarray
    covariance: np.ndarray

    def with_child(self, own, child):
        weights = np.zeros(len(self.nodes))
        for source, weight in child.weights.items():
            weights[self.nodes.index(source)] = weight
        cross = self.covariance @ weights
        covariance = np.block([[self.covariance, cross[:, None]], [cross, weights @ cross + child.variance]])
        return Gaussian([*self.nodes, own], np.append(self.mean, child.offset + weights @ self.mean), covariance)

    def given(self, own, reading):
        """(the Gaussian once a node is read, the log density of that reading)."""
        k = self.nodes.index(own)
        variance = self.covariance[k, k]
        residual = reading - self.mean[k]
        gain = self.covariance[k] / variance
        covariance = self.covariance - np.outer(gain, gain) * variance
        covariance[k, :] = covariance[:, k] = 0
        log_density = -(residual**2 / variance + math.log(2 * math.pi * variance)) / 2
        return Gaussian(self.nodes, self.mean + gain * residual, covariance), log_density

    def over(self, nodes):
        places = [self.nodes.index(each) for each in nodes]
        return Gaussian(nodes, self.mean[places], self.covariance[np.ix_(places, places)])


def merged(weighted):
    """One Gaussian with the moments of a list of (log weight, Gaussian)."""
    log_weights, parts = zip(*weighted, strict=True)
    chances = np.exp(log_weights - np.logaddexp.reduce(log_weights))
    mean = chances @ np.array([part.mean for part in parts])
    spreads = [part.covariance + np.outer(part.mean - mean, part.mean - mean) for part in parts]
    return Gaussian(parts[0].nodes, mean, np.tensordot(chances, np.array(spreads), 1))


def _all_parents(entry):
    initial = entry.get("initial", [])
    distributions = [entry, *(initial if isinstance(initial, list) else [initial])]
    return [parent for each in distributions for parent in each.get("parents", [])]


def _parent_names(entry):
    return {parent.partition("@")[0] for parent in _all_parents(entry)}


def blocks_of(spec):
    """Each block, as (the variables that continuous arcs connect, their discrete parents other than regimes)."""
    variables = spec["variables"]
    groups = []
    for name, entry in variables.items():
        if is_gaussian(entry):
            family = {name} | {parent for parent in _parent_names(entry) if is_gaussian(variables[parent])}
            touched = [group for group in groups if group & family]
            groups = [group for group in groups if not group & family] + [family.union(*touched)]
    blocks = []
    for group in groups:
        parents = set().union(*(_parent_names(variables[name]) for name in group))
        blocks.append((sorted(group), sorted(name for name in parents - group if not is_input(variables[name]))))
    return blocks


def _advance(spec, members, gaussian, path, t, found):
    """A Kalman step of one block, on one discrete path: (Gaussian, log density of the block's readings)."""
    for name in born_in(spec, t):
        if name in members:
            gaussian = gaussian.with_child(node(spec, name, t), regression(spec, name, t, path))
    total = 0.0
    for name in members:
        if found.get(name) is not None:
            gaussian, log_density = gaussian.given(node(spec, name, t), found[name])
            total += log_density
    return gaussian, total


def filtered(spec, evidence, names, blocks=None):
    """For each slice, {"posterior": ..., "log_likelihood": ...}. `blocks` replaces `blocks_of(spec)`."""
    variables = spec["variables"]
    blocks = blocks or blocks_of(spec)
    inputs = input_values(spec, evidence)
    lags = [int(parent.partition("@t-")[2] or 0) for entry in variables.values() for parent in _all_parents(entry)]
    depth = max([1, *lags])

    def is_recent(each, t):
        return variables[each[0]].get("static") or each[1] > t - depth

    def mode(switches, path, t):
        return tuple(path[node(spec, name, t)] for name in switches) if t >= 0 else ()

    belief = {(): 0.0}
    gaussians = [{(): Gaussian([], np.zeros(0), np.zeros((0, 0)))} for _ in blocks]
    records = []
    for t, found in enumerate(evidence):
        ways = []  # (path, log weight, a Gaussian for each block)
        for recent, log_chance in belief.items():
            for path, log_weight in extend(spec, inputs | dict(recent), t, found):
                steps = [
                    _advance(spec, members, by_mode[mode(switches, path, t - 1)], path, t, found)
                    for (members, switches), by_mode in zip(blocks, gaussians, strict=True)
                ]
                log_density = sum(each for _, each in steps)
                ways.append((path, log_chance + log_weight + log_density, [gaussian for gaussian, _ in steps]))
        total = float(np.logaddexp.reduce([log_weight for _, log_weight, _ in ways]))
        posterior = {name: _marginal(spec, blocks, ways, total, node(spec, name, t)) for name in names}
        records.append({"posterior": posterior, "log_likelihood": total})

        belief = defaultdict(lambda: -math.inf)
        arrivals = [defaultdict(list) for _ in blocks]
        for path, log_weight, reached in ways:
            recent = tuple(sorted(item for item in path.items() if item[0] not in inputs and is_recent(item[0], t)))
            belief[recent] = np.logaddexp(belief[recent], log_weight - total)
            for (_, switches), by_mode, gaussian in zip(blocks, arrivals, reached, strict=True):
                kept = gaussian.over([each for each in gaussian.nodes if is_recent(each, t)])
                by_mode[mode(switches, path, t)].append((log_weight, kept))
        gaussians = [{key: merged(weighted) for key, weighted in by_mode.items()} for by_mode in arrivals]
    return records


def _marginal(spec, blocks, ways, total, own):
    if states := spec["variables"][own[0]].get("states"):
        chances = [math.exp(log_weight - total) for _, log_weight, _ in ways]
        summed = np.bincount([path[own] for path, _, _ in ways], chances, len(states))
        return dict(zip(states, summed.tolist(), strict=True))
    block = next(k for k, (members, _) in enumerate(blocks) if own[0] in members)
    gaussian = merged([(log_weight, reached[block].over([own])) for _, log_weight, reached in ways])
    return {"mean": float(gaussian.mean[0]), "sd": math.sqrt(max(gaussian.covariance[0, 0], 0))}
