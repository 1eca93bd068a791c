"""The keys of a model file. Tables stay nested lists here: their shape depends on the parents."""

from typing import Annotated, Any, Literal

from pydantic import Field, WithJsonSchema

from streamdbn import limits
from streamdbn.documents import Document, Name, OneOrMore

Day = Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
Range = Annotated[
    Any, WithJsonSchema({"type": "array", "items": {"type": ["number", "null"]}, "minItems": 2, "maxItems": 2})
]


class GaussianEntry(Document):
    mean: Any
    sd: Any


class StudentTEntry(Document):
    mean: Any
    scale: Any
    df: Any


class NoisyEntry(Document):
    absent: Name = Field(description="The variable's state when nothing causes it: its first or its last.")
    causes: dict[Name, dict[Name, Any]] = Field(description="For each parent, the effect of each state that has one.")
    leak: Any = Field(None, description="The effect of everything that is not a parent.")


class LawEntry(Document):
    parents: Annotated[list[Name], OneOrMore] = Field(
        [], max_length=limits.PARENTS, description="Discrete variables. x@t-1 is x in the slice before."
    )
    table: Any = Field(None, description="The first parent outermost. Each level is a list, or is keyed by state.")
    noisy_or: NoisyEntry | None = None
    noisy_max: NoisyEntry | None = None
    gaussian: GaussianEntry | None = None
    student_t: StudentTEntry | None = None


class PeriodEntry(Document):
    state: Name
    days: Annotated[list[Day], OneOrMore] = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
    start: str = Field("00:00", alias="from")
    end: str = Field("24:00", alias="to")


class RegimeEntry(Document):
    default: Name
    schedule: list[PeriodEntry] = []


class FeatureEntry(Document):
    of: Name | None = Field(None, description="Another continuous variable, whose readings this one takes.")
    baseline: int | None = Field(
        None, ge=1, le=limits.BASELINE, description="Subtract the mean of the entity's first so many readings."
    )
    change: bool = Field(False, description="Subtract the reading before.")
    average: int | None = Field(None, ge=2, le=limits.AVERAGE, description="Then take the mean of the last so many.")


class VariableEntry(LawEntry):
    states: list[Name] | None = Field(None, min_length=1, max_length=limits.STATES)
    static: bool = Field(False, description="One value for an entity's whole life.")
    initial: Annotated[list[LawEntry], OneOrMore] = Field(
        [], max_length=limits.LAG, description="Entry i holds in slice i of a history."
    )
    regime: RegimeEntry | None = Field(None, description="An input that the clock or the records supply.")
    feature: FeatureEntry | None = Field(None, description="What the density describes, in place of the reading.")
    valid: Range = Field(None, description="[lowest, highest]. A reading outside is missing.")
    missing: Annotated[list[float], OneOrMore] = Field([], description="Readings that mean there is none.")


class ModelFile(Document):
    name: Name = "model"
    variables: dict[Name, VariableEntry] = Field(min_length=1, max_length=limits.VARIABLES)
