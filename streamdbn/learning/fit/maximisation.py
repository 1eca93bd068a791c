"""The M-step: chooses each distribution's prior. Its family does the rest."""

from streamdbn.arrays import Floats
from streamdbn.config.learning import Learn
from streamdbn.learning.fit.em_network import Distributions, Network
from streamdbn.model import Density, Table
from streamdbn.model.distributions.priors import Bends, DensityPrior, Summary
from streamdbn.model.distributions.table import TablePrior
from streamdbn.model.outline import Place


class Maximisation:
    """Owns the priors. They are fixed before the first iteration, so no update can lower the posterior."""

    def __init__(self, network: Network, sensors: dict[str, Summary], learn: Learn) -> None:
        self._priors: dict[Place, TablePrior | DensityPrior] = {}
        for place, stand_in in network.stand_ins.items():
            if isinstance(stand_in, Table):
                self._priors[place] = stand_in.prior(learn.prior)
            else:
                assert isinstance(stand_in, Density)
                name, _ = place
                bends = _bends(network, stand_in, learn.smoothing / sensors[name].spread ** 2)
                self._priors[place] = DensityPrior(network.unknowns[place], sensors[name], bends)
        self.start = {place: network.stand_ins[place].first_guess(prior) for place, prior in self._priors.items()}

    def __call__(self, distributions: Distributions, statistics: dict[Place, Floats]) -> Distributions:
        return {
            place: distributions[place].maximised(statistics[place], prior) for place, prior in self._priors.items()
        }

    def log_prior(self, distributions: Distributions) -> float:
        return sum(distributions[place].log_prior(prior) for place, prior in self._priors.items())


def _bends(network: Network, density: Density, precision: float) -> Bends | None:
    """Along the first axis that is a chain with room to bend."""
    for position, axis in enumerate(density.axes):
        if precision and axis.name in network.chains and density.mean.shape[position] > 2:
            return Bends(position, precision)
    return None
