"""Whether one set of answers is better than another on the same slices, or only luckier."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from scipy.special import stdtrit

from streamdbn.arrays import Floats
from streamdbn.learning.evaluate.scores import Scores

RISK = 0.05  # of a verdict that is due to chance
_RESAMPLES = 2000
_FEWEST_DIFFERENCES = 6  # five tosses of a coin all agree more often than RISK


class Finding(StrEnum):
    BETTER = "better"
    WORSE = "worse"
    UNCLEAR = "unclear"
    MIXED = "mixed"  # of several scores


@dataclass(frozen=True)
class Measure:
    """A score as a ratio of sums over groups of slices, so that it can be worked out for any choice of the groups."""

    key: str  # in the JSON
    numerators: Floats  # [groups]
    denominators: Floats  # [groups]
    higher_is_better: bool
    rooted: bool = False

    def values(self, weights: Floats) -> Floats:
        """[choices, groups] to [choices]. It is NaN for a choice with nothing to score."""
        with np.errstate(invalid="ignore", divide="ignore"):
            ratios = weights @ self.numerators / (weights @ self.denominators)
            return np.sqrt(ratios) if self.rooted else ratios

    @property
    def value(self) -> float:
        return float(self.values(np.ones((1, len(self.numerators))))[0])


def comparable(measure: Measure, other: Measure) -> bool:
    return bool(np.isfinite([measure.value, other.value]).all())


def compare(measure: Measure, other: Measure, risk: float = RISK) -> Scores:
    """The difference, with an interval from a paired bootstrap of the groups."""
    difference = measure.value - other.value
    margin = _margin(measure, other, risk)
    finding = Finding.UNCLEAR
    if margin is not None and abs(difference) > margin:
        finding = Finding.BETTER if (difference > 0) == measure.higher_is_better else Finding.WORSE
    return {
        "measure": measure.key,
        "value": measure.value,
        "other": other.value,
        "difference": difference,
        "interval": None if margin is None else [difference - margin, difference + margin],
        "verdict": finding.value,
    }


def _margin(measure: Measure, other: Measure, risk: float) -> float | None:
    """Student's t times the bootstrap's deviation, since its percentiles are too narrow where groups are few.

    None if the two differ in too few groups to say anything.
    """
    same = np.isclose(measure.numerators, other.numerators, rtol=1e-9, atol=0)
    same &= measure.denominators == other.denominators
    if (~same).sum() < _FEWEST_DIFFERENCES:
        return None
    groups = len(same)
    weights = np.random.default_rng(0).multinomial(groups, np.full(groups, 1 / groups), _RESAMPLES).astype(float)
    differences = measure.values(weights) - other.values(weights)
    informative = int((measure.denominators + other.denominators > 0).sum())
    deviation = differences[np.isfinite(differences)].std() * np.sqrt(informative / (informative - 1))
    return float(stdtrit(informative - 1, 1 - risk / 2) * deviation)


def overall(comparisons: list[Scores]) -> Finding:
    clear = {Finding(each["verdict"]) for each in comparisons} - {Finding.UNCLEAR}
    if len(clear) > 1:
        return Finding.MIXED
    return clear.pop() if clear else Finding.UNCLEAR
