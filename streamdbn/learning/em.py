"""Expectation-maximisation from several starts, of which the most promising is run to the end."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from streamdbn.config.learning import Learn
from streamdbn.learning.expectation import Expectation, Expected
from streamdbn.learning.histories import Histories
from streamdbn.learning.maximisation import Maximisation
from streamdbn.learning.network import Laws, Network
from streamdbn.learning.sensors import Summary
from streamdbn.learning.sources import Progress
from streamdbn.learning.start import Guesser

TRIAL_ITERATIONS = 8
# A start that trails by less than this for each slice has found the same thing. The earlier one is kept.
_TIE = 1e-3


@dataclass
class Climb:
    laws: Laws
    expected: Expected  # under `laws`
    objectives: list[float] = field(default_factory=list)  # log likelihood plus log prior, after each iteration
    converged: bool = False


class Climber:
    def __init__(self, network: Network, histories: Histories, sensors: dict[str, Summary], learn: Learn) -> None:
        self._network, self._histories, self._sensors, self._learn = network, histories, sensors, learn
        self._expect, self._maximise = Expectation(network, histories), Maximisation(network, sensors, learn)
        self._slices = len(histories.numbers)

    def best(self, whole: NDArray[np.bool_], progress: Progress) -> Climb:
        learn, guesser = self._learn, Guesser(self._network, self._histories, self._sensors, whole)
        attempts = learn.restarts if guesser.needed else 1
        trial = min(TRIAL_ITERATIONS, learn.iterations) if attempts > 1 else 0
        total, best = attempts * trial + learn.iterations - trial, None
        for attempt in range(attempts):
            climb = self.begin(self._start(guesser, attempt))
            while len(climb.objectives) <= trial and not climb.converged:
                self.step(climb)
                progress((attempt * trial + len(climb.objectives) - 1) / total)
            if best is None or climb.objectives[-1] > best.objectives[-1] + _TIE * self._slices:
                best = climb
        assert best
        while len(best.objectives) <= learn.iterations and not best.converged:
            self.step(best)
            progress(((attempts - 1) * trial + len(best.objectives) - 1) / total)
        return best

    def _start(self, guesser: Guesser, attempt: int) -> Laws:
        random, laws = np.random.default_rng([self._learn.seed, attempt]), self._maximise.start
        if not guesser.needed:
            return laws
        guessed = Expectation(self._network, guesser.guess(attempt, random))
        found = self._maximise(laws, guessed(guesser.jittered(laws, random)).sums)
        return {place: found[place] if self._network.unknowns[place].absent else law for place, law in laws.items()}

    def begin(self, laws: Laws) -> Climb:
        expected = self._expect(laws)
        return Climb(laws, expected, [expected.log_likelihood + self._maximise.log_prior(laws)])

    def step(self, climb: Climb) -> None:
        following = self.begin(self._maximise(climb.laws, climb.expected.sums))
        climb.laws, climb.expected = following.laws, following.expected
        climb.objectives += following.objectives
        climb.converged = abs(climb.objectives[-1] - climb.objectives[-2]) < self._learn.tolerance * self._slices
