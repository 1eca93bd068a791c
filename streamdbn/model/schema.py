"""The keys of a model file. Tables stay nested lists here: their shape depends on the parents."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, WithJsonSchema

from streamdbn import limits
from streamdbn.documents import Document, Name, OneOrMore, Switch
from streamdbn.errors import shown

Day = Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
LEARN = "learn"  # in place of a range
SHARED = "shared"  # in place of a density's numbers: one is learned for all the parents' states
_BOUNDS = {"type": "array", "items": {"type": ["number", "null"]}, "minItems": 2, "maxItems": 2}
Range = Annotated[Any, WithJsonSchema({"anyOf": [_BOUNDS, {"const": LEARN}]})]


def _numbered(stem: object, count: object) -> list[str]:
    if not (str(count).isdecimal() and len(str(count)) < 10 and 1 <= int(str(count)) <= limits.STATES):
        raise ValueError(f"found {shown(count)}. List the states, or count them: from 1 to {limits.STATES:,}.")
    return [f"{stem}{number + 1}" for number in range(int(str(count)))]


def spell_states(given: object) -> object:
    """`3` is the states 1, 2 and 3. In a list, `{worn: 2}` is worn1 and worn2."""
    if isinstance(given, str | int):
        return _numbered("", given)
    if not isinstance(given, list | tuple) or len(given) > limits.STATES:
        return given
    groups = (
        _numbered(*next(iter(item.items()))) if isinstance(item, Mapping) and len(item) == 1 else [item]
        for item in given
    )
    return [state for group in groups for state in group]


class DensityEntry(Document):
    mean: Any = None
    weights: dict[Name, Any] | None = Field(None, description="For each continuous parent, or group of them.")


class GaussianEntry(DensityEntry):
    sd: Any = None


class StudentTEntry(DensityEntry):
    scale: Any = None
    df: Any = None


class ChainEntry(Document):
    jump: int = Field(1, ge=1, lt=limits.STATES, description="The most states that it can move on in one slice.")
    even: bool = Field(False, description="The chances of moving on are the same in every state.")


class NoisyEntry(Document):
    absent: Name = Field(description="The variable's state when nothing causes it: its first or its last.")
    causes: dict[Name, dict[Name, Any]] = Field(description="For each parent, the effect of each state that has one.")
    leak: Any = Field(None, description="The effect of everything that is not a parent.")


class DistributionEntry(Document):
    parents: Annotated[list[Name], OneOrMore] = Field(
        [],
        max_length=limits.PARENTS + limits.INPUTS,
        description="Variables or groups. x@t-1 is x in the slice before.",
    )
    table: Any = Field(None, description="The first parent outermost. Each level is a list, or is keyed by state.")
    noisy_or: NoisyEntry | None = None
    noisy_max: NoisyEntry | None = None
    gaussian: GaussianEntry | None = None
    student_t: StudentTEntry | None = None
    learn: bool = Field(False, description="`fit` starts from these numbers, and keeps only their zeros.")
    fitted: bool | list[Name] = Field(
        False, description="The numbers that `fit` supplied, and learns again: all, or such as [mean, weights.load]."
    )
    shared: Annotated[list[Name], OneOrMore] = Field(
        [], description="The numbers that `fit` keeps equal for all the parents' states, such as [sd]."
    )


class PeriodEntry(Document):
    state: Name
    days: Annotated[list[Day], OneOrMore] = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
    start: str = Field("00:00", alias="from")
    end: str = Field("24:00", alias="to")


class RegimeEntry(Document):
    default: Name
    schedule: list[PeriodEntry] = []


class CovariateEntry(Document):
    default: float = Field(ge=-limits.PARAMETER, le=limits.PARAMETER, description="Its value until one is reported.")


class FeatureEntry(Document):
    of: Name | None = Field(None, description="Another continuous variable, whose readings this one takes.")
    baseline: int | None = Field(
        None, ge=1, le=limits.BASELINE, description="Subtract the mean of the entity's first so many readings."
    )
    trim: bool = Field(False, description="Leave the highest and the lowest of them out of that mean.")
    scale: bool = Field(False, description="Then divide by the standard deviation of those readings.")
    change: bool = Field(False, description="Subtract the reading before.")
    average: int | None = Field(None, ge=2, le=limits.AVERAGE, description="Then take the mean of the last so many.")


class VariableEntry(DistributionEntry):
    states: (
        Annotated[list[Name], Field(min_length=1, max_length=limits.STATES), BeforeValidator(spell_states)] | None
    ) = None
    left_to_right: Annotated[ChainEntry | None, Switch] = Field(
        None, description="For `fit`, with or without a table: it stays in a state or moves on, and never goes back."
    )
    static: bool = Field(False, description="One value for an entity's whole life.")
    initial: Annotated[list[DistributionEntry], OneOrMore] = Field(
        [], max_length=limits.LAG, description="Entry i holds in slice i of a history."
    )
    regime: RegimeEntry | None = Field(None, description="An input that the clock or the records supply.")
    covariate: CovariateEntry | None = Field(None, description="A number that the records supply.")
    hidden: bool | None = Field(None, description="Whether records usually lack this continuous variable.")
    pooled: bool = Field(False, description="Keep one Gaussian for this static number, whatever the states.")
    feature: FeatureEntry | None = Field(None, description="What the density describes, in place of the reading.")
    valid: Range = Field(None, description="[lowest, highest]. A reading outside is missing.")
    missing: Annotated[list[float], OneOrMore] = Field([], description="Readings that mean there is none.")


class ModelFile(Document):
    name: Name = "model"
    groups: dict[Name, Annotated[list[Name], Field(min_length=1, max_length=limits.INPUTS)]] = Field(
        {}, max_length=limits.VARIABLES, description="Names for lists of continuous variables."
    )
    components: dict[Name, Annotated[list[Name], OneOrMore, Field(min_length=1)]] = Field(
        {}, max_length=limits.VARIABLES, description="For each part, the variables that a reset of it renews."
    )
    variables: dict[Name, VariableEntry] = Field(min_length=1, max_length=limits.VARIABLES)
