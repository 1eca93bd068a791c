"""Dynamic Bayesian networks: the file format, its validation, and sampling."""

from streamdbn.model.loading import build_model
from streamdbn.model.network import Density, Law, Model, Node, Period, Regime, Table, Variable
from streamdbn.model.sources import load_model

__all__ = ["Density", "Law", "Model", "Node", "Period", "Regime", "Table", "Variable", "build_model", "load_model"]
