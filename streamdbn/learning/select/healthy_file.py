"""Writes the model of healthy machines as a model file's contents, and puts it in words."""

from typing import Any

import numpy as np

from streamdbn.arrays import Floats
from streamdbn.errors import listed
from streamdbn.learning.select.design import Design
from streamdbn.learning.select.regressions import Regression
from streamdbn.model import Node
from streamdbn.model.formats.conversion import Entry


def model_document(design: Design, fits: dict[str, Regression]) -> Entry:
    variables: Entry = {}
    if design.modes and design.regime:
        states = design.modes.states
        variables[design.regime] = {"states": list(states), "regime": {"default": states[design.modes.usual]}}
    for name in design.covariates:
        variables[name] = {"covariate": {"default": design.defaults[name]}}
    for name, fit in fits.items():
        variables[name] = _sensor(name, fit, design)
    return {"variables": variables}


def _sensor(name: str, fit: Regression, design: Design) -> Entry:
    mode = [design.regime] if design.regime else []
    gaussian = {"mean": _numbers(fit.means), "sd": _numbers(fit.sds, digits=4)}
    if fit.parents:
        by_earlier_mode = np.repeat(fit.weights.T[:, :, None], len(fit.weights), axis=2)
        gaussian["weights"] = dict(zip(map(_written, fit.parents), map(_numbers, by_earlier_mode), strict=True))
    parents = [*mode, *(f"{each}@t-1" for each in mode), *map(_written, fit.parents)]
    entry: Entry = {"parents": parents} if parents else {}
    entry |= {"gaussian": gaussian, "fitted": True}
    if lags := max([len(mode), *(node.lag for node in fit.parents)]):
        entry["initial"] = [_first_slice(fit, mode) for _ in range(lags)]
    feature = design.feature(name)
    return entry | ({"feature": feature} if feature else {"hidden": False})


def _first_slice(fit: Regression, mode: list[str]) -> Entry:
    gaussian = {"mean": _numbers(fit.first_means, digits=6), "sd": _numbers(fit.first_sds, digits=4)}
    return ({"parents": list(mode)} if mode else {}) | {"gaussian": gaussian}


def _written(node: Node) -> str:
    return f"{node.name}@t-{node.lag}" if node.lag else node.name


def _numbers(values: Floats, digits: int = 10) -> Any:
    """Nested over the modes, or one number if they are all the same. A large reading needs many digits of a weight."""
    rounded = np.array([float(f"{value:.{digits}g}") for value in values.ravel()]).reshape(values.shape)
    return rounded.tolist() if np.ptp(rounded) else float(rounded.flat[0])


def comment_on(name: str, fit: Regression, design: Design) -> str:
    others = list(dict.fromkeys(node.name for node in fit.parents if node.name != name))
    followed = others + ["its own past"] * any(node.name == name for node in fit.parents)
    subject = "Its rise in a slice follows" if name in design.counters else "Follows"
    if name in design.conditions:
        subject = "An operating condition, which raises no alert. It follows"
    return f"{subject} {listed(followed) or 'nothing else'}, to within about {fit.sds.diagonal().max():.2g}."
