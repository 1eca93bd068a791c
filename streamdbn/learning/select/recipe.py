"""What one way of modelling a history comes to."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Recipe:
    """A `field` under `input.variables` may name another variable. It is then read from that one's column, as it is."""

    model: dict[str, Any]  # a model file's contents, fitted, and such that `fit` can fit it again
    sections: dict[str, Any] = field(default_factory=dict)  # of the config, such as `forecasts`, `alerts` and `learn`
    decisions: list[str] = field(default_factory=list)  # in plain words, each with the option that changes it
    comments: dict[str, str] = field(default_factory=dict)  # for the model file, by variable
