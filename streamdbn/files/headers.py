"""Matches the names in a config to those in a table, however they are capitalised and spaced."""

import re
import unicodedata
from collections.abc import Sequence

from streamdbn.config import Config, Input, Source
from streamdbn.errors import EvidenceError, listed, shown


def loosely(name: str) -> str:
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())


class Names:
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


def needs_nesting(config: Config) -> bool:
    """Whether the mapping asks for more than a table's columns."""
    sources = [*table_sources(config).values(), *narrow_sources(config)]
    unusual = any(source.jmespath or any(path.startswith("$") for path in source.field) for source in sources)
    return unusual or bool(config.input and (config.input.each or config.input.readings))
