"""The `input` section: where the entity, the time and the readings are in users' own messages."""

import contextlib
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import Field, FiniteFloat, ModelWrapValidatorHandler, field_validator, model_validator

from streamdbn.documents import Document, Name, OneOrMore
from streamdbn.errors import ConfigError, listed, shown, suggest
from streamdbn.model import Model, Variable

ROOTS = ("$key", "$headers", "$message", "$name", "$file")
MOST_DECIMAL_DIGITS = 300
_LONGEST_PATH = 1_000


class Source(Document):
    """One value: where it is, and how it is converted, in the order of these keys. A bare name is its `field`."""

    field: Annotated[list[Name], OneOrMore] = []
    constant: Name | None = None
    jmespath: str | None = Field(None, max_length=_LONGEST_PATH)
    match: str | None = Field(None, max_length=_LONGEST_PATH)
    labels: dict[Name, Name | None] = {}
    format: str | None = None
    decimal: int | None = Field(None, ge=-MOST_DECIMAL_DIGITS, le=MOST_DECIMAL_DIGITS)
    scale: FiniteFloat = 1.0
    offset: FiniteFloat = 0.0
    bins: list[FiniteFloat] = []
    plus: "Elapsed | None" = None
    quality: "Quality | None" = None
    otherwise: "Source | None" = None  # for a message that lacks it, such as a work order among telemetry

    @model_validator(mode="wrap")
    @classmethod
    def _from_name(cls, data: object, handler: ModelWrapValidatorHandler[Self]) -> Self:
        return handler(data if isinstance(data, Mapping | Source) else {"field": data})

    @field_validator("field")
    @classmethod
    def _known_root(cls, paths: list[str]) -> list[str]:
        for path in paths:
            if not 0 < len(path) <= _LONGEST_PATH:
                raise ValueError(f"{shown(path)} is not a field's name. Write 1 to {_LONGEST_PATH:,} characters.")
            if path.startswith("$") and (root := path.partition(".")[0]) not in ROOTS:
                raise ValueError(
                    f"{shown(root)} is not a part of a message. {suggest(root, ROOTS)} A nested field is written as "
                    "tags.asset."
                )
        return paths

    @field_validator("jmespath")
    @classmethod
    def _valid_jmespath(cls, expression: str | None) -> str | None:
        import jmespath

        try:
            jmespath.compile("@" if expression is None else expression)
        except (ValueError, RecursionError) as error:
            cause = str(error).partition("\n")[0].rstrip(":.")
            raise ValueError(f"{shown(expression)} is not JMESPath ({cause}). See jmespath.org.") from None
        return expression

    @field_validator("match")
    @classmethod
    def _one_group(cls, pattern: str | None) -> str | None:
        try:
            if pattern is None or re.compile(pattern).groups == 1:
                return pattern
        except (re.error, RecursionError, OverflowError) as error:
            raise ValueError(f"{shown(pattern)} is not a regular expression: {error}. Mend it.") from None
        raise ValueError(f"{shown(pattern)} needs exactly one group. Put brackets round the part to keep.")

    @field_validator("format")
    @classmethod
    def _whole_date(cls, pattern: str | None) -> str | None:
        if pattern and "%I" in pattern and "%p" not in pattern:
            raise ValueError(
                f"{shown(pattern)} has a 12-hour clock but no AM or PM, so it cannot tell morning from evening. "
                "Add %p, or use %H."
            )
        sample = datetime(2001, 2, 3, tzinfo=UTC)
        with contextlib.suppress(ValueError, re.error):
            if pattern is None or datetime.strptime(sample.strftime(pattern), pattern).date() == sample.date():
                return pattern
        raise ValueError(
            f"{shown(pattern)} does not give a year, month and day. Use strptime's codes, such as '%d.%m.%Y %H:%M'."
        )

    @field_validator("bins")
    @classmethod
    def _rising(cls, edges: list[float]) -> list[float]:
        if any(low >= high for low, high in pairwise(edges)):
            raise ValueError("the edges do not rise. List the boundaries between states, lowest first.")
        return edges

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if self.constant is not None and (self.field or self.jmespath):
            raise ValueError("a `constant` comes from no field. Remove one or the other.")
        if self.otherwise and (self.otherwise.otherwise or self.otherwise.quality or self.otherwise.bins):
            raise ValueError(
                "`otherwise` gives one more place to look. Remove its own `otherwise`, `quality` or `bins`."
            )
        return self

    @property
    def located(self) -> bool:
        """If not, the value is in the field of its own name."""
        return bool(self.field or self.jmespath) or self.constant is not None


TimeUnit = Literal["d", "h", "m", "s", "ms", "us", "100ns", "ns"]


class Elapsed(Source):
    """How long after a base time a record was made."""

    unit: TimeUnit = "s"

    @model_validator(mode="after")
    def _has_place(self) -> Self:
        if not self.located:
            raise ValueError("give the `field` that holds the offset, such as {field: elapsed, unit: ms}.")
        return self


class Quality(Source):
    """A field that says whether a reading can be believed."""

    good: Annotated[list[Name], OneOrMore] = []
    bad: Annotated[list[Name], OneOrMore] = []

    @model_validator(mode="after")
    def _one_list(self) -> Self:
        if not self.located or bool(self.good) == bool(self.bad):
            raise ValueError(
                "give a `field`, and its values that are `good` or else `bad`: {field: Status, good: [OK]}."
            )
        return self


class Narrow(Document):
    """A row that holds one reading, and its sensor's name."""

    name: Source
    value: Source


class Input(Document):
    each: Source | None = None
    entity: Source | None = None
    time: Source | None = None
    reset: Source | None = None
    delete: Source | None = None
    readings: Source | None = None
    narrow: Narrow | None = None
    quality: Quality | None = None
    variables: dict[Name, Source] = {}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.readings and self.narrow:
            raise ValueError("`readings` is for wide rows, and `narrow` for narrow ones. Keep one of them.")
        for key, source in [("each", self.each), ("readings", self.readings)]:
            if source and (source.model_fields_set - {"field", "jmespath"} or len(source.field) > 1):
                raise ValueError(f"`{key}` names a place, and converts nothing. Give it one `field`, or `jmespath`.")
        return self

    @property
    def keyed(self) -> bool:
        """Whether the entity is the whole key."""
        return self.entity is None or self.entity == Source(field=["$key"])

    @property
    def _by_key(self) -> dict[str, Source]:
        """Every source that is given, but for the variables."""
        given = {key: source for key, source in self if isinstance(source, Source)}
        return given | ({"narrow.name": self.narrow.name, "narrow.value": self.narrow.value} if self.narrow else {})

    @property
    def sources(self) -> list[Source]:
        """All that are read from a record itself, with those within them."""
        frame = [self.entity, self.time, self.reset, self.delete, self.quality]
        outer = [*filter(None, frame), *self.variables.values()]
        return outer + [inner for source in outer for inner in (source.plus, source.quality, source.otherwise) if inner]

    def check(self, model: Model) -> None:
        for name, source in self.variables.items():
            try:
                _check_variable(model.variable(name, ConfigError), source)
            except ConfigError as error:
                raise ConfigError(f"input.variables.{name}: {error}") from None
            if source.quality and self.narrow:
                raise ConfigError(f"input.variables.{name}: a narrow row has one `quality`. Use `input.quality`.")
        for label in self.reset.labels.values() if self.reset else ():
            if label and label not in model.components and label.strip().lower() not in ("true", "false", "0", "1"):
                known = f"The model has {listed(model.components)}" if model.components else "The model has none"
                raise ConfigError(f"input.reset: the label {shown(label)} is not a component. {known}. Mend it.")
        for key, other in self._by_key.items():
            if other.bins:
                raise ConfigError(f"input.{key}: `bins` choose a variable's state. Move them to `input.variables`.")
            if other.quality:
                raise ConfigError(f"input.{key}: `quality` is that of a row or a variable. Move it to `input.quality`.")
            if other.plus and key != "time":
                raise ConfigError(f"input.{key}: `plus` adds to a time. Move it to `input.time`.")


def _check_variable(variable: Variable, source: Source) -> None:
    name = variable.name
    states = variable.states
    if source.plus:
        raise ConfigError("`plus` adds to a time. To add a number to a reading, use `offset`.")
    if variable.scheduled:
        raise ConfigError(f"{name} follows the clock, so no message can set it. Remove it here.")
    if source.otherwise:
        raise ConfigError(
            "`otherwise` is for the entity, the time, `reset` and `delete`. For a reading, use `jmespath`."
        )
    if variable.renews:
        raise ConfigError(f"a record renews {variable.renews} with `reset`. Map that, in `input.reset`.")
    if variable.static_in_part and not states:
        raise ConfigError(f"{name} is hidden, so no message can set it. Remove it here.")
    if not variable.reported:
        raise ConfigError(f"{name} is computed from the readings of {variable.source}. Map that in its place.")
    if source.bins and not states:
        raise ConfigError(f"{name} is continuous, so it has no states for `bins` to choose. Remove them.")
    if source.bins and len(source.bins) != len(states) - 1:
        raise ConfigError(
            f"{name} has {len(states)} states, but `bins` has {len(source.bins)} edges. Give the {len(states) - 1} "
            "boundaries between them."
        )
    for label in filter(None, source.labels.values()):
        if states and label not in states:
            raise ConfigError(f"the label {shown(label)} is not a state of {name}. {suggest(label, states)}")
