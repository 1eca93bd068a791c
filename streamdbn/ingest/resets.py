"""A record's `reset`: of the whole machine, or of some of its components."""

import re
import unicodedata
from collections.abc import Collection

from streamdbn.documents import as_name
from streamdbn.errors import listed, shown
from streamdbn.ingest.values import BadValueError, read_flag, truth_of

Reset = bool | str | tuple[str, ...]  # whether the whole machine is reset, or else the components that are


def read_reset(value: object, components: Collection[str]) -> Reset:
    if not components or value is None or value == "" or truth_of(value) is not None:
        return read_flag("reset", value)
    if isinstance(value, list):
        return tuple(_component(each, components) for each in value)
    return _component(value, components)


def _component(value: object, components: Collection[str]) -> str:
    name = None if isinstance(value, dict | list) else component_named(str(as_name(value)), components)
    if name is None:
        raise BadValueError(
            f"`reset` is {shown(value)}, which is not a component. The model has {listed(components)}. Send one of "
            "those, or true for the whole machine. Map other names with `labels` in `input.reset`."
        )
    return name


def component_named(label: str, components: Collection[str]) -> str | None:
    if label in components:
        return label
    alike = [name for name in components if letters_of(name) == letters_of(label)]
    return alike[0] if len(alike) == 1 else None


def letters_of(name: str) -> str:
    """`Drive-end bearing` is the component drive_end_bearing."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())


def components_in(reset: Reset | None) -> tuple[str, ...]:
    if isinstance(reset, tuple):
        return reset
    return (reset,) if isinstance(reset, str) else ()
