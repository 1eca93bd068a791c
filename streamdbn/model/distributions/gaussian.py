"""The Gaussian family."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from streamdbn import limits
from streamdbn.arrays import Floats
from streamdbn.model.distributions.base import Cells
from streamdbn.model.distributions.density import Density
from streamdbn.model.distributions.packing import DensityFamily, pack
from streamdbn.model.distributions.parameters import MEAN, SCALE


@dataclass(frozen=True, eq=False)
class Gaussian(Density):
    """`scale` is the standard deviation."""

    KEY = "gaussian"
    PARAMETERS = {"mean": MEAN, "scale": SCALE._replace(key="sd")}
    REACH = limits.GAUSSIAN_DEVIATIONS

    def _noise(self, cells: Cells, count: int, random: np.random.Generator) -> Floats:
        return random.standard_normal(count)

    def _precision(self, moments: Mapping[str, Floats]) -> Floats:
        return moments["readings"]

    def packed(self) -> Floats:
        return pack(
            DensityFamily.GAUSSIAN,
            self.mean,
            inverse_width=math.sqrt(0.5 / math.log(2)) / self.scale,
            log2_peak=-np.log2(self.scale * math.sqrt(2 * math.pi)),
        )

    def entropy(self) -> Floats:
        return np.asarray(0.5 + np.log(self.scale * math.sqrt(2 * math.pi)))
