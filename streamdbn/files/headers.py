"""Matches the names in a config to those in a table, however they are capitalised and spaced."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from streamdbn.config import Config, Input, Source
from streamdbn.errors import EvidenceError, listed, shown

_UNNAMED = re.compile(r"\s*|Unnamed: \d+|__index_level_\d+__")
_ITEM_OF_MESSAGE = re.compile(r"\$message\.\d")


class Wanted(NamedTuple):
    """The loose names of the columns that a config looks for, by which a header is known."""

    names: frozenset[str]
    time: str

    def found_in(self, header: Sequence[str]) -> int:
        return len(self.names.intersection(map(loosely, header)))


def loosely(name: str) -> str:
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())


def is_unnamed(name: str) -> bool:
    return bool(_UNNAMED.fullmatch(name))


def with_numbers(names: Sequence[str]) -> list[str]:
    """A column with no name goes by its place, as column1 does."""
    return [name.strip() or f"column{place + 1}" for place, name in enumerate(names)]


class Names:
    """Finds a name among those of a table's columns, a variable's states or narrow rows' sensors."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = [name.strip() for name in names]
        self._alike: dict[str, list[int]] = {}
        for place, name in enumerate(names):
            self._alike.setdefault(loosely(name), []).append(place)

    def places(self, name: str) -> list[int]:
        """Of the names spelled exactly so, or failing that, of those spelled nearly so."""
        alike = self._alike.get(loosely(name), [])
        return [place for place in alike if self._names[place] == name] or alike

    def column(self, name: str, file: str) -> int | None:
        if len(places := self.places(name)) > 1:
            raise EvidenceError(
                f"{file} has the column {shown(name)} more than once (columns {listed(k + 1 for k in places)}). "
                "Rename all but one, or name the columns with `file.columns`."
            )
        return places[0] if places else None


def table_sources(config: Config) -> dict[str, Source]:
    """By the name of a standard record's field, each with its columns spelled out. A file has no keys."""
    mapping = config.input or Input()
    given = {"entity": None if mapping.keyed else mapping.entity, "time": mapping.time}
    given |= {"reset": mapping.reset, "delete": mapping.delete}
    given |= {name: mapping.variables.get(name) for name, v in config.model.variables.items() if v.reported}
    return {name: _located(source or Source(), name) for name, source in given.items()}


def narrow_sources(config: Config) -> list[Source]:
    """The sensor's name and its value, or nothing for wide rows."""
    narrow = config.input and config.input.narrow
    return [_located(narrow.name, "name"), _located(narrow.value, "value")] if narrow else []


def _located(source: Source, name: str) -> Source:
    return source if source.located else source.model_copy(update={"field": [name]})


def _all_sources(config: Config) -> list[Source]:
    outer = [*table_sources(config).values(), *narrow_sources(config)]
    inner = [(config.input or Input()).quality, *(each for own in outer for each in (own.plus, own.quality))]
    return [*outer, *filter(None, inner)]


def paths_read(config: Config) -> list[str]:
    return [path for source in _all_sources(config) for path in source.field]


def wanted_by(config: Config) -> Wanted:
    time = table_sources(config)["time"]
    columns = (time.plus.field if time.plus else time.field) or ["time"]
    return Wanted(frozenset(map(loosely, paths_read(config))), loosely(columns[-1]))


def needs_nesting(config: Config) -> bool:
    """Whether the mapping asks for more than a table's columns."""
    if config.input and (config.input.each or config.input.readings):
        return True
    roots = any(path.startswith("$") and path != "$file" for path in paths_read(config))
    return roots or any(source.jmespath for source in _all_sources(config))


def indexes_message(config: Config) -> bool:
    """Whether the mapping takes an array for one message, as SenML's does."""
    return any(map(_ITEM_OF_MESSAGE.match, paths_read(config)))
