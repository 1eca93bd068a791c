"""The `learn` section: what `fit` and `evaluate` need to know of a history."""

from typing import Annotated, Any

from pydantic import Field, field_validator

from streamdbn.documents import Document, Name, OneOrMore


class Learn(Document):
    structure: Any = None  # the model that `fit` completes, if that is not the config's `model`
    afresh: bool = False  # `fit` does not start from the running model
    ends_in: dict[Name, Name] = {}  # for the machine, and for each component
    cut_short: Annotated[list[Name], OneOrMore] = []
    last_cut_short: bool = False
    labels: Annotated[list[Name], OneOrMore] | None = None
    prior: float = Field(1.0, ge=1e-6, le=1e6)
    smoothing: float = Field(0.0, ge=0, le=1e9)
    ridge: float = Field(1.0, ge=1e-6, le=1e9)
    seed: int = Field(0, ge=0)
    restarts: int = Field(4, ge=1, le=1000)
    iterations: int = Field(200, ge=1, le=100_000)
    tolerance: float = Field(1e-6, ge=0, le=1)

    @field_validator("ends_in", mode="before")
    @classmethod
    def _variable_and_state(cls, given: object) -> object:
        """`health=failed`, as an alert spells it, is `{health: failed}`."""
        name, equals, state = given.partition("=") if isinstance(given, str) else ("", "", "")
        return {name.strip(): state.strip()} if equals else given
