"""What the user should know of a fitted model."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from streamdbn.arrays import Floats
from streamdbn.errors import listed
from streamdbn.learning.fit.em import Run
from streamdbn.learning.fit.em_network import MOVE, Network
from streamdbn.learning.fit.retraining import changed_meanings, is_refit
from streamdbn.learning.fit.sensors import is_gaussian
from streamdbn.model import Node, Table
from streamdbn.model.distributions.priors import Summary

_FEWEST_SLICES = 0.5
_WILD = 100


def findings(network: Network, sensors: dict[str, Summary], run: Run, unread: list[str]) -> Iterator[str]:
    if unread:
        yield (
            f"The history has no usable reading of {listed(unread)}, so the running model's numbers stay there. If it "
            "should have, check the column's name, `valid` and `missing`."
        )
    learned = {name for name, _ in network.unknowns}.difference(unread)
    if constant := [name for name, sensor in sensors.items() if sensor.constant and name in learned]:
        yield (
            f"The readings of {listed(constant)} never change, so they say nothing of any state. Each has one density "
            "for all states. You can remove them from the model."
        )
    gaussian = (name for name in sensors if name in learned and is_gaussian(network.outline.model.variables[name]))
    if wild := [name for name in gaussian if sensors[name].reach > _WILD * sensors[name].spread]:
        yield (
            f"{listed(wild)} sometimes reads over {_WILD} times its usual spread from its median, which can capture a "
            "state of a `gaussian`. If that is a fault of the sensor, use `student_t`, `valid` or `missing`."
        )
    refit = is_refit(network.outline)
    source = "the running model's" if refit else "the prior's"
    for name, visits in _visits(network, run).items():
        states = network.outline.model.variables[name].states
        if unused := [states[k] for k in np.flatnonzero(visits < _FEWEST_SLICES)]:
            yield (
                f"{name} is never {listed(unused, 10)} in this history, so the numbers there are {source}. Use "
                "fewer states, or a history that shows them."
            )
    if refit and (changes := changed_meanings(network.outline.model, network.own_model(run.distributions))):
        yield (
            f"This history is so unlike the running model that {listed(changes, 5)}. Stored beliefs cannot follow "
            "that, so a worker will refuse them. Check the history; if it is right, rebuild the app's state."
        )
    elif run.held_back:
        yield (
            f"The fit stopped after {len(run.objectives) - 1} iterations. More would gain little, and would change "
            "what hidden states mean. `--afresh` is free to do that."
        )
    elif not run.converged:
        yield (
            f"The fit was still improving after {len(run.objectives) - 1} iterations, by "
            f"{run.objectives[-1] - run.objectives[-2]:.2g} in the last. Raise `learn.iterations` to go on."
        )


def _visits(network: Network, run: Run) -> dict[str, Floats]:
    """The expected slices in each state, by the distribution that saw the most of it."""
    totals: dict[tuple[str, Node], Floats] = defaultdict(lambda: np.zeros(()))
    for (name, age), distribution in run.distributions.items():
        sums = run.expected.sums[name, age]
        if isinstance(distribution, Table):
            counts = sums
            nodes = (*distribution.axes, Node(name))
        else:
            counts = network.visits((name, age), sums)
            nodes = distribution.axes
        for axis, node in enumerate(nodes):
            by_state = np.moveaxis(counts, axis, 0).reshape(counts.shape[axis], -1)
            totals[name, node] = totals[name, node] + by_state.sum(axis=1)
    visits: dict[str, Floats] = {}
    for (_, node), total in totals.items():
        if not node.name.endswith(MOVE):
            visits[node.name] = np.maximum(visits.get(node.name, total), total)
    return visits
