"""The optional sections of a stored row. Each is found by its name, so the config may gain and lose them."""

import zlib

import numpy as np

from streamdbn.arrays import Ints
from streamdbn.config import Config
from streamdbn.errors import ConfigError, shown
from streamdbn.tracking.signals.judging import KEPT
from streamdbn.tracking.signals.surprise import REMEMBERED
from streamdbn.tracking.signals.thinning import Thinning
from streamdbn.tracking.state import ALERTS, HEARD, JUDGED


def list_sections(config: Config, thinning: Thinning) -> Ints:
    """[sections, fields]. Those of the base come last, since not every row has one."""
    sections = {"heard": (True, HEARD, 1)} if any(alert.after for alert in config.alerts.values()) else {}
    sections |= {"judged": (True, JUDGED, 1)} if config.alerts else {}
    sections |= {f"alert {name}": (True, ALERTS + KEPT * k, KEPT) for k, name in enumerate(config.alerts)}
    if thinning.min_change:
        compared = " ".join(".".join(config.numbers[column]) for column in thinning.columns)
        sections[f"published {compared}"] = (True, thinning.reference, 1 + len(thinning.columns))
    sections |= {f"surprise {name}": (False, REMEMBERED * k, REMEMBERED) for k, name in enumerate(config.scored)}
    tags: dict[int, str] = {}
    for name in sections:
        if (twin := tags.setdefault(zlib.crc32(name.encode()), name)) != name:
            raise ConfigError(f"{shown(name)} and {shown(twin)} would be stored under one tag. Rename one of them.")
    return np.array([(tag, *sections[name]) for tag, name in tags.items()], np.int64).reshape(-1, 4)
