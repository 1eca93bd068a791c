"""One class for each family of distribution. Nothing here imports numba: `tape.density` has the compiled density."""

from streamdbn.model.distributions.base import Distribution
from streamdbn.model.distributions.density import Density
from streamdbn.model.distributions.gaussian import Gaussian
from streamdbn.model.distributions.student_t import StudentT
from streamdbn.model.distributions.table import Table

__all__ = ["Density", "Distribution", "Gaussian", "StudentT", "Table"]
