"""Dynamic Bayesian networks: the file format, its validation, and sampling."""

from streamdbn.model.blocks import Block
from streamdbn.model.distributions import Density, Distribution, Gaussian, StudentT, Table
from streamdbn.model.loading import build_model
from streamdbn.model.network import Model, Period, Regime, Role, Variable
from streamdbn.model.nodes import Node
from streamdbn.model.sources import load_model

__all__ = [
    "Block",
    "Density",
    "Distribution",
    "Gaussian",
    "Model",
    "Node",
    "Period",
    "Regime",
    "Role",
    "StudentT",
    "Table",
    "Variable",
    "build_model",
    "load_model",
]
