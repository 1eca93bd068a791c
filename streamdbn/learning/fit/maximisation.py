"""The M-step: chooses each distribution's prior. Its family, or for a linked variable a regression, does the rest."""

import dataclasses

import numpy as np

from streamdbn.arrays import Floats
from streamdbn.config.learning import Learn
from streamdbn.learning.fit.em_network import Distributions, Network
from streamdbn.learning.fit.regression import Regression
from streamdbn.model import Density, Distribution, Table
from streamdbn.model.distributions.priors import Bends, DensityPrior, Summary
from streamdbn.model.distributions.table import TablePrior
from streamdbn.model.outline import Place

_FEWEST_SLICES = 1.0  # that a refit learns a state's numbers from, and one more for each weight


class Maximisation:
    """Owns the priors. They are fixed before the first iteration, so no update can lower the posterior."""

    def __init__(self, network: Network, sensors: dict[str, Summary], learn: Learn) -> None:
        self._network = network
        hidden = {name for name, variable in network.outline.model.variables.items() if variable.latent}
        self._priors: dict[Place, TablePrior | DensityPrior] = {}
        self._regressions: dict[Place, Regression] = {}
        for place, stand_in in network.stand_ins.items():
            name, _ = place
            if isinstance(stand_in, Table):
                self._priors[place] = stand_in.prior(learn.prior)
            elif place in network.linked:
                assert isinstance(stand_in, Density)
                self._regressions[place] = Regression(
                    name, stand_in, network.unknowns[place], sensors, learn.ridge, hidden
                )
            else:
                assert isinstance(stand_in, Density)
                bends = _bends(network, stand_in, learn.smoothing / sensors[name].spread ** 2)
                self._priors[place] = DensityPrior(network.unknowns[place], sensors[name], bends)
        self.centres = {place: regression.centres for place, regression in self._regressions.items()}
        self.start = {place: network.stand_ins[place].first_guess(prior) for place, prior in self._priors.items()}
        self.start |= {place: each.first_guess(density) for place, each, density in self._linked(network.stand_ins)}

    def _linked(self, distributions: Distributions) -> list[tuple[Place, Regression, Density]]:
        return [
            (place, regression, density)
            for place, regression in self._regressions.items()
            if isinstance(density := distributions[place], Density)
        ]

    def jittered(
        self, distributions: Distributions, hidden: frozenset[str], random: np.random.Generator
    ) -> Distributions:
        """With random weights on the `hidden` continuous variables."""
        linked = self._linked(distributions)
        return distributions | {
            place: regression.jittered(density, hidden, random) for place, regression, density in linked
        }

    def __call__(self, distributions: Distributions, statistics: dict[Place, Floats]) -> Distributions:
        found = {
            place: distributions[place].maximised(statistics[place], prior) for place, prior in self._priors.items()
        }
        for place, regression, density in self._linked(distributions):
            found[place] = regression.maximised(density, statistics[place])
        return {place: self._kept_if_unseen(place, distributions[place], found[place], statistics) for place in found}

    def _kept_if_unseen(
        self, place: Place, before: Distribution, after: Distribution, statistics: dict[Place, Floats]
    ) -> Distribution:
        """A month with no failure says nothing of a failed machine, so an earlier fit's numbers for it stay."""
        unknown = self._network.unknowns[place]
        if not unknown.fitted:
            return after
        unseen = self._network.visits(place, statistics[place]) < _FEWEST_SLICES + len(after.inputs)
        if isinstance(after, Table):
            return Table(after.axes, np.where(unseen[..., None], before.packed(), after.probabilities))
        assert isinstance(before, Density) and isinstance(after, Density)
        kept = unknown.fitted - unknown.shared
        kept_weights = unseen[..., None] & np.array([node in kept for node in after.inputs], bool)
        return dataclasses.replace(
            after,
            mean=np.where(unseen, before.mean, after.mean) if "mean" in kept else after.mean,
            scale=np.where(unseen, before.scale, after.scale) if "scale" in kept else after.scale,
            weights=np.where(kept_weights, before.weights, after.weights) if after.inputs else after.weights,
        )

    def rounded(self, distributions: Distributions) -> Distributions:
        """With weights as a model file should have them. Each family rounds its other numbers as it writes them."""
        linked = self._linked(distributions)
        return distributions | {place: regression.rounded(density) for place, regression, density in linked}

    def log_prior(self, distributions: Distributions) -> float:
        plain = sum(distributions[place].log_prior(prior) for place, prior in self._priors.items())
        return plain + sum(regression.log_prior(density) for _, regression, density in self._linked(distributions))


def _bends(network: Network, density: Density, precision: float) -> Bends | None:
    """Along the first axis that is a chain with room to bend."""
    for position, axis in enumerate(density.axes):
        if precision and axis.name in network.chains and density.mean.shape[position] > 2:
            return Bends(position, precision)
    return None
