"""Which states a config looks out for, and so which end of a variable is the good one."""

from collections import defaultdict
from itertools import cycle, islice

import numpy as np

from streamdbn.config import Config

_NEUTRAL = ["#b9c7dc", "#3b6fd4", "#8e6bc9", "#2a9db0", "#c46aa5", "#6b7a90", "#a58a4b", "#25407c"]
_GOOD_TO_BAD = np.array([[0x6C, 0xBF, 0x9B], [0xF2, 0xB8, 0x4B], [0xD6, 0x45, 0x45]])


def target_states(config: Config) -> dict[str, set[int]]:
    """The states that forecasts and alerts name, by variable."""
    targets: dict[str, set[int]] = defaultdict(set)
    for forecast in config.forecasts.values():
        targets[forecast.variable].update(forecast.states)
    for alert in config.alerts.values():
        if alert.subject.forecast:
            targets[alert.subject.forecast.variable].update(alert.subject.states)
    return dict(targets)


def good_states(config: Config) -> dict[str, int]:
    """For each variable of which just one end is looked out for, the state at the other end."""
    good = {}
    for variable, bad in target_states(config).items():
        last = len(config.model.variables[variable].states) - 1
        if (0 in bad) != (last in bad):
            good[variable] = last if 0 in bad else 0
    return good


def state_colours(count: int, good: int | None) -> list[str]:
    """Green to red only where it is known which end is good."""
    if good is None:
        return list(islice(cycle(_NEUTRAL), count))
    places = np.linspace(0, 2, count) if good == 0 else np.linspace(2, 0, count)
    channels = [np.interp(places, range(3), channel).astype(int).tolist() for channel in _GOOD_TO_BAD.T]
    return ["#" + bytes(colour).hex() for colour in zip(*channels, strict=True)]
