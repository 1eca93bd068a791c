"""The `time` section."""

import re
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field, field_validator, model_validator

from streamdbn import limits
from streamdbn.documents import Document, Name
from streamdbn.durations import DAY, SECOND, parse_duration
from streamdbn.errors import shown

Duration = Annotated[int, BeforeValidator(parse_duration)]

USUAL_REORDER = 256
_LARGEST_UNPACKED_REORDER = 16


class Time(Document):
    """Durations are in microseconds. With `slice: step`, `slice` is None and a time is its own slice number."""

    slice: int | None
    offset: Duration = 0
    zone: str = "UTC"
    max_future: Duration = Field(300 * SECOND, ge=0)
    gaps: Literal["advance", "pause"] = "advance"
    max_gap: Name | None = None
    reorder: Name | None = None
    repeats: Literal["mean_by_time", "mean", "last", "each"] = "mean_by_time"
    expire: Name | None = None

    @field_validator("slice", mode="before")
    @classmethod
    def _read_slice(cls, value: object) -> int | None:
        if value == "step":
            return None
        try:
            length = parse_duration(value)
        except ValueError as error:
            raise ValueError(f"{error} Or write `step`, if time is a count.") from None
        if length <= 0:
            raise ValueError(f"a slice cannot last {value}. Write a positive duration, such as 1m.")
        return length

    @field_validator("zone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (KeyError, ValueError, OSError):
            raise ValueError(
                f"{shown(name)} is not a time zone. Use an IANA name, such as Europe/Berlin. For a clock that stays at "
                "one offset all year, use an Etc/GMT zone, whose sign is reversed: UTC-05:00 is Etc/GMT+5, and "
                "UTC+01:00 is Etc/GMT-1. For UTC+05:30, use Asia/Kolkata."
            ) from None
        return name

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.slice is None and (clocked := sorted({"offset", "zone", "max_future"} & self.model_fields_set)):
            raise ValueError(f"`{clocked[0]}` has no meaning with `slice: step`. Remove it.")
        if not 1 <= self.open_slices <= limits.REORDER:
            raise ValueError(
                f"`reorder: {self.reorder}` is {self.open_slices:,} slices. Choose from 1 to {limits.REORDER:,}."
            )
        if self.max_gap is not None and self.gap_slices < 1:
            raise ValueError(f"`max_gap: {self.max_gap}` is less than one slice, so no history could last. Raise it.")
        if self.expire is not None and self.expire_slices < 1:
            raise ValueError(f"`expire: {self.expire}` is less than one slice, so no history could last. Raise it.")
        if self.expire is not None and self.slice is None:
            raise ValueError(
                "`expire` needs clock time, since with `slice: step` each entity has its own count. Remove it."
            )
        return self

    def count_slices(self, key: str, text: str, round_up: bool) -> int:
        if re.fullmatch(r"-?\d{1,30}", text):
            return min(int(text), 2 * limits.STEP)
        if self.slice is None:
            raise ValueError(f"`{key}` is {shown(text)}. With `slice: step`, write a whole number of steps.")
        try:
            return (parse_duration(text) + round_up * (self.slice - 1)) // self.slice
        except ValueError as error:
            raise ValueError(f"`{key}`: {error} Or write a number of slices.") from None

    @property
    def open_slices(self) -> int:
        if self.reorder is not None:
            return self.count_slices("reorder", self.reorder, round_up=True)
        return USUAL_REORDER

    @property
    def recent_slices(self) -> int:
        """How many of the open slices an entity keeps unpacked. The others are in its journal."""
        if self.open_slices <= _LARGEST_UNPACKED_REORDER:
            return self.open_slices
        in_ten_seconds = -(-10 * SECOND // self.slice) if self.slice else 0
        return min(max(4, in_ten_seconds), 64, self.open_slices)

    @property
    def expire_slices(self) -> int:
        return 2 * limits.STEP if self.expire is None else self.count_slices("expire", self.expire, round_up=False)

    @property
    def gap_slices(self) -> int:
        """`max_gap` in slices, before any bound that the model's size sets on the default."""
        if self.max_gap is not None:
            return self.count_slices("max_gap", self.max_gap, round_up=False)
        return max(1, 365 * DAY // self.slice) if self.slice else 2 * limits.STEP
