"""The E-step of a model with components.

It runs on the network in which each part's regime chooses among a variable's distributions. The counts for each choice
then go back to the distribution that was chosen, so a first-slice distribution also learns from every renewal.
"""

from collections.abc import Callable, Mapping

import numpy as np

from streamdbn.arrays import Floats
from streamdbn.learning.fit.em_network import Distributions, Network
from streamdbn.learning.fit.expectation import Expectation, Expected
from streamdbn.learning.fit.regression import Sums
from streamdbn.learning.history.histories import Histories
from streamdbn.model import Node, Role
from streamdbn.model.outline import Place
from streamdbn.model.renewals import Switch, switches, with_renewals

Centres = Mapping[Place, Floats]


def expectation_of(network: Network, histories: Histories, centres: Centres) -> Callable[[Distributions], Expected]:
    if network.outline.model.components:
        return _RenewingExpectation(network, histories, centres)
    return Expectation(network, histories, centres)


class _RenewingExpectation:
    """Owns the switches that can choose a distribution which is being learned."""

    def __init__(self, network: Network, histories: Histories, centres: Centres) -> None:
        self._network = network
        self._centres = centres
        written = network.model({})
        self._members = {name for name, _ in network.stand_ins if written.variables[name].component}
        self._switches: dict[Place, Switch] = {
            (name, age): switch
            for name in sorted(self._members)
            for age, switch in enumerate(switches(written.variables[name], written.variables))
        }
        self._joined_centres = {
            place: self._centres_of(place[0], switch)
            for place, switch in self._switches.items()
            if written.variables[place[0]].role is Role.LINKED
        }
        own = {place: each for place, each in centres.items() if place[0] not in self._members}
        running = network.running(with_renewals(written), self._joined(network.stand_ins))
        self._expect = Expectation(running, histories, own | self._joined_centres)

    def __call__(self, distributions: Distributions) -> Expected:
        found = self._expect(self._joined(distributions))
        sums = {place: each for place, each in found.sums.items() if place[0] not in self._members}
        for place, switch in self._switches.items():
            for age in range(len(switch.sources)):
                source = (place[0], age)
                if source in distributions:
                    sums[source] = sums.get(source, 0) + self._share(place, source, found.sums[place])
        return Expected(found.log_likelihood, sums)

    def _joined(self, distributions: Distributions) -> Distributions:
        joined = {place: each for place, each in distributions.items() if place[0] not in self._members}
        for (name, age), switch in self._switches.items():
            sources = tuple(distributions.get((name, k), each) for k, each in enumerate(switch.sources))
            joined[name, age] = switch._replace(sources=sources).joined()
        return joined

    def _centres_of(self, name: str, switch: Switch) -> Floats:
        by_input: dict[Node, float] = {}
        for age, source in enumerate(switch.sources):
            by_input.update(zip(source.inputs, self._centres.get((name, age), ()), strict=False))
        return np.array([by_input.get(node, 0.0) for node in switch.inputs])

    def _share(self, place: Place, source: Place, statistics: Floats) -> Floats:
        switch = self._switches[place]
        summed = switch.summed(statistics.reshape(*switch.choice.shape, -1), source[1])
        if place in self._joined_centres:
            summed = self._on_own_inputs(place, source, summed)
        return summed.reshape(self._network.statistics_shape(source))

    def _on_own_inputs(self, place: Place, source: Place, statistics: Floats) -> Floats:
        """From sums over all the switch's inputs about its centres, to those over the source's about its own."""
        switch = self._switches[place]
        inputs = [switch.inputs.index(node) for node in switch.sources[source[1]].inputs]
        sums = Sums.of(statistics, len(switch.inputs))
        picks = np.eye(len(switch.inputs) + 2)[[0, *(1 + k for k in inputs), -1]]
        picks[1:-1, 0] = self._joined_centres[place][inputs] - self._centres[source]
        products = np.tril(picks @ sums.products @ picks.T)
        return np.column_stack([sums.slices, sums.readings, sums.tails, products.reshape(len(products), -1)])
