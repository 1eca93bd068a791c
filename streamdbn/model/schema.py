"""The keys of a model file. Tables stay nested lists here: their shape depends on the parents."""

from typing import Annotated, Any, Literal

from pydantic import Field

from streamdbn import limits
from streamdbn.documents import Document, Name, OneOrMore

Day = Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"]


class GaussianEntry(Document):
    mean: Any
    sd: Any


class StudentTEntry(Document):
    mean: Any
    scale: Any
    df: Any


class LawEntry(Document):
    parents: Annotated[list[Name], OneOrMore] = Field([], max_length=limits.PARENTS)
    table: Any = None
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


class VariableEntry(LawEntry):
    states: list[Name] | None = Field(None, min_length=1, max_length=limits.STATES)
    static: bool = False
    initial: Annotated[list[LawEntry], OneOrMore] = Field([], max_length=limits.LAG)
    regime: RegimeEntry | None = None
    valid: Any = None
    missing: Annotated[list[float], OneOrMore] = []


class ModelFile(Document):
    name: Name = "model"
    variables: dict[Name, VariableEntry] = Field(min_length=1, max_length=limits.VARIABLES)
