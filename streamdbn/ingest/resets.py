"""A record's `reset`: of the whole machine, or of some of its components."""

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
    name = str(as_name(value)).strip()
    if name not in components:
        raise BadValueError(
            f"`reset` is {shown(value)}, which is not a component. The model has {listed(components)}. Send one of "
            "those, or true for the whole machine. Map other names with `labels` in `input.reset`."
        )
    return name


def components_in(reset: Reset | None) -> tuple[str, ...]:
    if isinstance(reset, tuple):
        return reset
    return (reset,) if isinstance(reset, str) else ()
