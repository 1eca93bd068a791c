"""The `file` section: how a file of evidence was saved, where that cannot be told from the file."""

import io
from typing import Literal

from pydantic import field_validator

from streamdbn.documents import Document, Name
from streamdbn.errors import shown
from streamdbn.formats import Format


class File(Document):
    format: Format | None = None
    encoding: str | None = None
    separator: str | None = None
    columns: list[Name] = []
    row_names: bool = False
    decimal: Literal["point", "comma"] | None = None
    dates: Literal["day_first", "month_first"] | None = None
    sheet: Name | None = None
    sort: bool | None = None  # by default, if the records are out of order

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            io.TextIOWrapper(io.BytesIO(), name or "utf-8")
        except (LookupError, ValueError):
            raise ValueError(f"{shown(name)} is not an encoding. Use one such as utf-8, cp1252 or utf-16.") from None
        return name

    @field_validator("separator")
    @classmethod
    def _one_character(cls, text: str | None) -> str | None:
        separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(text or "", text)
        if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
            raise ValueError(f"{shown(text)} cannot separate cells. Write one character in quotes, `tab` or `space`.")
        return separator
