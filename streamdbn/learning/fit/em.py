"""Expectation-maximisation from several starts, of which the most promising is run to the end."""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from streamdbn.config.learning import Learn
from streamdbn.files.playback import Progress
from streamdbn.learning.fit.em_network import Laws, Network
from streamdbn.learning.fit.expectation import Expectation, Expected
from streamdbn.learning.fit.initialiser import Initialiser
from streamdbn.learning.fit.maximisation import Maximisation
from streamdbn.learning.fit.sensors import Summary
from streamdbn.learning.history.histories import Histories

TRIAL_ITERATIONS = 8
# A start that trails by less than this for each slice has found the same thing. The earlier one is kept.
_TIE = 1e-3
_TRIALS_SHARE = 0.5  # of the progress shown


@dataclass
class Climb:
    laws: Laws
    expected: Expected  # under `laws`
    objectives: list[float] = field(default_factory=list)  # log likelihood plus log prior, after each iteration
    converged: bool = False


class EM:
    def __init__(self, network: Network, histories: Histories, sensors: dict[str, Summary], learn: Learn) -> None:
        self._network, self._histories, self._sensors, self._learn = network, histories, sensors, learn
        self._expect, self._maximise = Expectation(network, histories), Maximisation(network, sensors, learn)
        self._slices = len(histories.numbers)

    def best(self, whole: NDArray[np.bool_], progress: Progress) -> Climb:
        learn, guesser = self._learn, Initialiser(self._network, self._histories, self._sensors, whole)
        attempts = learn.restarts if guesser.needed else 1
        trial = min(TRIAL_ITERATIONS, learn.iterations) if attempts > 1 else 0
        trials, best = _TRIALS_SHARE * (attempts > 1), None
        for attempt in range(attempts):
            climb = self.begin(self._start(guesser, attempt))
            while len(climb.objectives) <= trial and not climb.converged:
                self.step(climb)
                progress(trials * (attempt + (len(climb.objectives) - 1) / trial) / attempts)
            if best is None or climb.objectives[-1] > best.objectives[-1] + _TIE * self._slices:
                best = climb
        assert best
        while len(best.objectives) <= learn.iterations and not best.converged:
            self.step(best)
            progress(trials + (1 - trials) * self._nearness(best))
        return best

    def _nearness(self, climb: Climb) -> float:
        """From 0 to 1. Gains shrink about geometrically, so their logarithm tells how far off the tolerance is."""
        gains, enough = np.abs(np.diff(climb.objectives)), self._learn.tolerance * self._slices
        if gains.min() <= enough:
            return 1.0
        shrunk = math.log(gains[0] / gains.min()) / math.log(gains[0] / enough) if enough else 0
        return max(shrunk, len(gains) / self._learn.iterations)

    def _start(self, guesser: Initialiser, attempt: int) -> Laws:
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
