"""Exact inference in dynamic Bayesian networks, for every machine in a fleet."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from streamdbn.config import load_config
    from streamdbn.errors import ConfigError, EvidenceError, ModelError, RegistryError, StateError, StreamDBNError
    from streamdbn.files.side_tables import SideTable
    from streamdbn.inference.engine import Engine
    from streamdbn.learning.evaluate.evaluation import evaluate
    from streamdbn.learning.fit.fitting import fit
    from streamdbn.model import Model, build_model, load_model
    from streamdbn.model.sampling import sample
    from streamdbn.operator.stream import Operator

__all__ = [
    "ConfigError",
    "Engine",
    "EvidenceError",
    "Model",
    "ModelError",
    "Operator",
    "RegistryError",
    "SideTable",
    "StateError",
    "StreamDBNError",
    "build_model",
    "evaluate",
    "fit",
    "load_config",
    "load_model",
    "sample",
]

_HOMES = {
    "Engine": "inference.engine",
    "Operator": "operator.stream",
    "SideTable": "files.side_tables",
    "evaluate": "learning.evaluate.evaluation",
    "fit": "learning.fit.fitting",
    "load_config": "config",
    "sample": "model.sampling",
}


def __getattr__(name: str) -> object:
    """Names are imported on first use, so that `streamdbn --help` does not wait for numba."""
    if name not in __all__:
        raise AttributeError(f"module 'streamdbn' has no attribute {name!r}")
    return getattr(
        import_module("streamdbn." + _HOMES.get(name, "errors" if name.endswith("Error") else "model")), name
    )


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
