"""Reads a variable's `feature`."""

from collections.abc import Mapping

from streamdbn.errors import ModelError, shown, suggest
from streamdbn.model.network import Feature, Variable
from streamdbn.model.schema import VariableEntry


def read_feature(name: str, entries: Mapping[str, VariableEntry], place: str) -> Feature | None:
    if (entry := entries[name].feature) is None:
        return None
    if entry.baseline and entry.change:
        raise ModelError(f"{place}: `baseline` and `change` each say what to subtract. Keep one of them.")
    if not (entry.baseline or entry.change or entry.average):
        raise ModelError(f"{place}: this computes nothing. Add `baseline`, `change` or `average`.")
    if entry.trim and not entry.baseline:
        raise ModelError(f"{place}: `trim` applies to a baseline. Add `baseline`, or remove it.")
    if entry.scale and (entry.baseline or 0) < 2:
        raise ModelError(f"{place}: `scale` is the spread of a baseline's readings. Add a `baseline` of 2 or more.")
    source = name if entry.of is None else entry.of
    if source != name:
        _check_source(name, source, entries, place)
    return Feature(source, entry.baseline or 0, entry.change, entry.average or 0, entry.trim, entry.scale)


def centring_readings(variable: Variable) -> int:
    """Its baseline's readings, if subtracting that is all that its feature does. Otherwise 0."""
    feature = variable.feature
    return feature.baseline if feature and not (feature.scale or feature.average) else 0


def _check_source(name: str, source: str, entries: Mapping[str, VariableEntry], place: str) -> None:
    if source not in entries:
        raise ModelError(
            f"{place}.of: the model has no variable {shown(source)}. "
            f"{suggest(source, (each for each in entries if each != name))} If records have such a field and only "
            f"this feature uses it, rename {name} to it and remove `of`."
        )
    if entries[source].states:
        raise ModelError(f"{place}.of: {source} is discrete. Name a continuous variable.")
    if (own := entries[source].feature) and own.of not in (None, source):
        raise ModelError(f"{place}.of: {source} has no readings of its own. Name {own.of}.")
    if found := sorted({"valid", "missing"} & entries[name].model_fields_set):
        raise ModelError(f"{place}: {name} takes its readings from {source}. Move `{found[0]}` there.")
