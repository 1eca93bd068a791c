"""Reads the YAML and JSON files that people write, and reports their faults by place."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, TypeVar

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from streamdbn import limits
from streamdbn.environment import expand, hiding_values
from streamdbn.errors import ConfigError, StreamDBNError, listed, shown, suggest

_NULL, _MERGE = "tag:yaml.org,2002:null", "tag:yaml.org,2002:merge"


def as_name(value: object) -> object:
    """`true` and `3` are ordinary names, also where JSON or Python gave them a type."""
    return json.dumps(value) if isinstance(value, bool | int | float) else value


def _as_list(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _switch(value: object) -> object:
    """`true` turns a section on with its defaults."""
    return {"true": {}, "false": None}.get(str(value).lower(), value) if isinstance(value, str | bool) else value


Name = Annotated[str, BeforeValidator(as_name)]
OneOrMore = BeforeValidator(_as_list)
Switch = BeforeValidator(_switch)


class Document(BaseModel):
    """A mapping in a user's file. An unknown key is an error that suggests the nearest known one."""

    model_config = ConfigDict(frozen=True, hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: object) -> object:
        if isinstance(data, Mapping):
            known = [field.alias or name for name, field in cls.model_fields.items()]
            for key in data:
                if key not in known:
                    raise ValueError(f"unknown key {shown(key)}. {suggest(str(key), known)}")
        return data


class _TextLoader(yaml.CSafeLoader):
    """Leaves scalars as they are spelled, so that `on`, `No` and `007` stay names. The schema reads the numbers."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        first: [(tag, pattern) for tag, pattern in resolvers if tag in (_NULL, _MERGE)]
        for first, resolvers in yaml.CSafeLoader.yaml_implicit_resolvers.items()
    }

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        _without_repeats((key.value, None) for key, _ in node.value if isinstance(key, yaml.ScalarNode))
        super().flatten_mapping(node)
        # A merged key that the mapping overrides goes now: the mapping may be merged, and so checked, again.
        node.value = list({str(key.value): (key, value) for key, value in node.value}.values())


def _without_repeats(pairs: Iterable[tuple[str, object]]) -> dict[str, object]:
    mapping: dict[str, object] = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"the key {shown(key)} appears twice in one mapping. Keep one of them")
        mapping[key] = value
    return mapping


def _parse_yaml(data: bytes) -> object:
    # libyaml composes by recursion in C, so depth is checked before it can overflow the stack.
    depth = 0
    for event in yaml.parse(data, _TextLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > limits.FILE_NESTING:
            raise RecursionError
    return yaml.load(data, _TextLoader)  # noqa: S506 (a safe loader)


def read_value(text: str, place: str, error: type[StreamDBNError]) -> object:
    """One value as a YAML file would have it, from a command line."""
    try:
        return _parse_yaml(text.encode(errors="replace"))
    except (yaml.YAMLError, RecursionError, ValueError):
        raise error(f"{place}: {shown(text)} is not valid YAML. Check its brackets, or put quotes round it.") from None


def read_bytes(path: Path, error: type[StreamDBNError]) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(limits.FILE_BYTES + 1)
    except (OSError, ValueError) as cause:
        raise error(f"Cannot read {path}: {getattr(cause, 'strerror', cause)}. Check the path.") from None
    if len(data) > limits.FILE_BYTES:
        raise error(f"{path} is larger than the limit of {limits.FILE_BYTES // limits.MIB} MiB. Use smaller tables.")
    return data


def read_document(path: Path, error: type[StreamDBNError]) -> object:
    """The contents of a YAML file, or of a JSON one if its name ends in .json.

    One with the key `model` is a config, and its references to the environment are replaced.
    """
    data = read_bytes(path, error)
    try:
        if path.suffix.lower() == ".json":
            document = json.loads(data, object_pairs_hook=_without_repeats)
        else:
            document = _parse_yaml(data)
        return expand(document) if isinstance(document, dict) and "model" in document else document
    except ConfigError as cause:
        raise ConfigError(f"{path}: {cause}") from None
    except RecursionError:
        raise error(f"{path} is nested more than {limits.FILE_NESTING} levels deep. Check its brackets.") from None
    except (yaml.reader.ReaderError, UnicodeDecodeError) as cause:
        raise error(f"{path} is not UTF-8 text ({cause.reason}). Save it as UTF-8.") from None
    except yaml.MarkedYAMLError as cause:
        place = f", line {cause.problem_mark.line + 1}" if cause.problem_mark else ""
        hint = ' Within {} or [], a variable needs quotes: "${NAME}".' if b"${" in data else ""
        raise error(
            f"{path}{place}: not valid YAML: {cause.problem}. Check the brackets and quotes, and indent with spaces. "
            f"Remove any tabs, no-break spaces and ``` lines.{hint}"
        ) from None
    except ValueError as cause:
        raise error(f"{path}: {cause}.") from None


class _TextDumper(yaml.CSafeDumper):
    """Writes every scalar as it is spelled, with quotes only where `_TextLoader` needs them."""

    yaml_implicit_resolvers = _TextLoader.yaml_implicit_resolvers

    def represent_data(self, data: object) -> yaml.Node:
        return super().represent_data(as_name(data))


def as_yaml(document: object, comments: Iterable[str] = ()) -> str:
    heading = "".join(f"# {' '.join(comment.split())}\n" for comment in comments)
    return heading + yaml.dump(
        document, Dumper=_TextDumper, sort_keys=False, default_flow_style=None, allow_unicode=True, width=120
    )


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Where both have a mapping under a key, those are merged too. Otherwise `changes` wins."""
    result = dict(base)
    for key, value in changes.items():
        both_nest = isinstance(value, Mapping) and isinstance(result.get(key), Mapping)
        result[key] = merged(result[key], value) if both_nest else value
    return result


DocumentT = TypeVar("DocumentT", bound=Document)


def validate(schema: type[DocumentT], data: object, error: type[StreamDBNError]) -> DocumentT:
    """`data` as a `schema`, or an `error` with one line for each of the first few faults."""
    if not isinstance(data, Mapping):
        raise error(f"expected a mapping with the keys {listed(schema.model_fields)}, but found {shown(data)}.")
    try:
        return schema.model_validate(data)
    except ValidationError as faults:
        with hiding_values(data):
            raise error("\n".join(_describe(fault) for fault in faults.errors()[:10])) from None


def _describe(fault: Mapping[str, Any]) -> str:
    place = ".".join(map(str, fault["loc"]))
    if fault["type"] == "value_error":
        problem = str(fault["ctx"]["error"])
    elif fault["type"] == "missing":
        problem = "this key is required. Add it."
    elif fault["type"] in ("model_type", "dict_type"):
        problem = f"found {shown(fault['input'])}, but it should be a mapping of keys to values."
    else:
        problem = f"found {shown(fault['input'])}, but {fault['msg'].replace('Input', 'it', 1)}."
    return f"{place}: {problem}" if place else problem
