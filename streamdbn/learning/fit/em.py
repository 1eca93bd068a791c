"""Expectation-maximisation from several starts, of which the most promising is run to the end."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from streamdbn.config.learning import Learn
from streamdbn.files.playback import Progress, share_of
from streamdbn.learning.fit.em_network import Distributions, Network
from streamdbn.learning.fit.expectation import Expected
from streamdbn.learning.fit.initialiser import Initialiser
from streamdbn.learning.fit.maximisation import Maximisation
from streamdbn.learning.fit.renewals import expectation_of
from streamdbn.learning.fit.retraining import changed_meanings
from streamdbn.learning.history.histories import Histories
from streamdbn.model.distributions.priors import Summary

TRIAL_ITERATIONS = 8
# A start that trails by less than this for each slice has found the same thing. The earlier one is kept.
_TIE = 1e-3
_TRIALS_SHARE = 0.5  # of the progress shown
_ROUNDING = 1e-9  # a loss for each slice that counts as none
_PATIENCE = 8  # iterations below the highest point so far
_WORTH_OF_MEANINGS = 0.02  # the log likelihood for each slice that a refit gives up to keep stored beliefs


@dataclass
class Run:
    """EM from one start, as far as it has gone."""

    distributions: Distributions
    expected: Expected  # under `distributions`
    objectives: list[float] = field(default_factory=list)  # log likelihood plus log prior, after each iteration
    converged: bool = False
    held_back: bool = False  # it went further, but that changed what hidden states mean

    @property
    def iterations(self) -> int:
        return len(self.objectives) - 1

    def stopped(self) -> "Run":
        """A copy, which later steps leave alone."""
        return replace(self, objectives=list(self.objectives))


class EM:
    """Owns the E-step and the M-step of one fit, and decides when to stop."""

    def __init__(self, network: Network, histories: Histories, sensors: dict[str, Summary], learn: Learn) -> None:
        self._network = network
        self._histories = histories
        self._sensors = sensors
        self._learn = learn
        self._maximise = Maximisation(network, sensors, learn)
        self._expect = expectation_of(network, histories, self._maximise.centres)
        self._slices = len(histories.numbers)

    def best(self, whole: NDArray[np.bool_], progress: Progress, keep_meanings: bool = False) -> Run:
        learn = self._learn
        initialiser = Initialiser(self._network, self._histories, self._sensors, whole)
        attempts = learn.restarts if initialiser.needed or initialiser.weighted else 1
        trial = min(TRIAL_ITERATIONS, learn.iterations) if attempts > 1 else 0
        trials = _TRIALS_SHARE * (attempts > 1)
        best = None
        for attempt in range(attempts):
            run = self.begin(self._start(initialiser, attempt))
            while run.iterations < trial and not run.converged:
                self.step(run)
                progress(trials * (attempt + run.iterations / trial) / attempts)
            if best is None or run.objectives[-1] > best.objectives[-1] + _TIE * self._slices:
                best = run
        assert best
        best, milestones = self._finish(best, share_of(progress, trials, 1))
        if keep_meanings:
            best = self._furthest_with_same_meanings(best, milestones)
        best.distributions = self._maximise.rounded(best.distributions)
        return best

    def _finish(self, run: Run, progress: Progress) -> tuple[Run, list[Run]]:
        """Also gives the run as it was after 1, 2, 4... iterations.

        Where the E-step is approximate, EM can lose ground, and go on losing it. It then ends where it was highest.
        """
        milestones = []
        peak = run.stopped()
        while run.iterations < self._learn.iterations and not run.converged:
            self.step(run)
            progress(self._nearness(run))
            if run.objectives[-1] > peak.objectives[-1] - _ROUNDING * self._slices:
                peak = run.stopped()
            elif run.iterations - peak.iterations >= _PATIENCE:
                break
            if run.iterations.bit_count() == 1:
                milestones.append(replace(run.stopped(), held_back=True))
        peak.converged |= peak.iterations < run.iterations
        return peak, [each for each in milestones if each.iterations < peak.iterations]

    def _furthest_with_same_meanings(self, end: Run, milestones: list[Run]) -> Run:
        """EM can creep for long along a ridge of models that are about as good, and slide the states along with it."""
        running = self._network.outline.model
        for run in [end, *reversed(milestones)]:
            if end.objectives[-1] - run.objectives[-1] > _WORTH_OF_MEANINGS * self._slices:
                break
            if not changed_meanings(running, self._network.own_model(run.distributions)):
                return run
        return end

    def _nearness(self, run: Run) -> float:
        """From 0 to 1. Gains shrink about geometrically, so their logarithm tells how far off the tolerance is."""
        gains = np.abs(np.diff(run.objectives))
        enough = self._learn.tolerance * self._slices
        if gains.min() <= enough:
            return 1.0
        shrunk = math.log(gains[0] / gains.min()) / math.log(gains[0] / enough) if enough else 0
        return max(shrunk, len(gains) / self._learn.iterations)

    def _start(self, initialiser: Initialiser, attempt: int) -> Distributions:
        random = np.random.default_rng([self._learn.seed, attempt])
        distributions = self._maximise.start
        if initialiser.weighted:
            distributions = self._maximise.jittered(self._levelled(distributions), initialiser.weighted, random)
        if not initialiser.needed:
            return distributions
        guessed = expectation_of(self._network, initialiser.guess(attempt, random), self._maximise.centres)
        found = self._maximise(distributions, guessed(initialiser.jittered(distributions, random)).sums)
        return {
            place: found[place] if self._network.unknowns[place].absent else distribution
            for place, distribution in distributions.items()
        }

    def _levelled(self, start: Distributions) -> Distributions:
        """Fits the sensors to what is known first, or hidden numbers would be drawn into explaining that."""
        found = self._maximise(start, self._expect(start).sums)
        variables = self._network.outline.model.variables
        sensors = [place for place in self._network.linked if not variables[place[0]].latent]
        return start | {place: found[place] for place in sensors if self._network.unknowns[place].absent}

    def begin(self, distributions: Distributions) -> Run:
        expected = self._expect(distributions)
        return Run(distributions, expected, [expected.log_likelihood + self._maximise.log_prior(distributions)])

    def step(self, run: Run) -> None:
        following = self.begin(self._maximise(run.distributions, run.expected.sums))
        run.distributions = following.distributions
        run.expected = following.expected
        run.objectives += following.objectives
        run.converged = abs(run.objectives[-1] - run.objectives[-2]) < self._learn.tolerance * self._slices
