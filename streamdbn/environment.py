"""`${NAME}` and `${NAME:-default}` in the values of a config file.

They are replaced after the file is parsed, so whatever a variable holds stays one value.
"""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping

from streamdbn.errors import ConfigError, StreamDBNError

# After a backslash, `$` belongs to a regular expression.
_REFERENCE = re.compile(r"(?<!\\)(?P<escape>\$?)\$\{(?P<name>[A-Z_][A-Z0-9_]*)(?::-(?P<default>[^{}]*))?\}")
_LEFT_OUT = object()
_QUOTED = re.compile(r"""(?<!\w)(['"])((?:\\.|(?!\1)[^\\\n])+?)(?:\1|\.\.\.)""")


class _Expanded(str):
    """A value that the environment has a part in. It remembers which, so that errors can leave that out."""

    variables: dict[str, str]


def expand(document: Mapping[str, object]) -> object:
    """A key or item whose whole value is `${NAME:-}` is left out while NAME is empty or not set."""
    done: dict[int, object] = {}  # YAML's aliases can make a small file hold a part very many times

    def visit(value: object, place: str) -> object:
        if isinstance(value, str):
            return _expand_text(value, place.removeprefix("."))
        if not isinstance(value, dict | list):
            return value
        if id(value) not in done:
            members = {key: visit(member, f"{place}.{key}") for key, member in _members(value)}
            kept = {key: member for key, member in members.items() if member is not _LEFT_OUT}
            done[id(value)] = kept if isinstance(value, dict) else list(kept.values())
        return done[id(value)]

    return visit(document, "")


def as_literal(value: object) -> object:
    """A part of a config, such that `expand` gives back just this."""
    if isinstance(value, Mapping):
        return {key: as_literal(member) for key, member in value.items()}
    if isinstance(value, list):
        return list(map(as_literal, value))
    return _REFERENCE.sub(r"$\g<0>", value) if isinstance(value, str) else value


def _members(value: object) -> Iterator[tuple[object, object]]:
    if isinstance(value, Mapping):
        yield from value.items()
    elif isinstance(value, list):
        yield from enumerate(value)


def _expand_text(text: str, place: str) -> object:
    variables: dict[str, str] = {}

    def replace(reference: re.Match[str]) -> str:
        name = reference["name"]
        if reference["escape"]:
            return reference[0][1:]
        if place.endswith("_env") and "." in place and not place.startswith("input."):
            raise ConfigError(f"{place}: this takes a variable's name, and would get its value. Write {name} alone.")
        # A secret that was made from a file often ends in a newline.
        value = os.environ.get(name, "").rstrip("\r\n")
        if value:
            variables[name] = value
        elif reference["default"] is None and name not in os.environ:
            raise ConfigError(
                f"{place}: the environment variable {name} is not set. Set it, or give a default, as in "
                f"${{{name}:-value}}. For that very text, write $${{{name}}}."
            )
        return value or reference["default"] or ""

    replaced = _REFERENCE.sub(replace, text)
    if not replaced and text.endswith(":-}"):
        return _LEFT_OUT
    if not variables:
        return replaced
    expanded = _Expanded(replaced)
    expanded.variables = variables
    return expanded


@contextlib.contextmanager
def hiding_values(document: object) -> Iterator[None]:
    """An error from the block names a variable where it would show its value, since any of them may be a secret."""
    try:
        yield
    except StreamDBNError as error:
        if not (sections := {key: _variables_in(section) for key, section in _members(document)}):
            raise
        everywhere = {name: value for variables in sections.values() for name, value in variables.items()}
        if not everywhere:
            raise
        raise type(error)(_hide(str(error), everywhere, sections)) from None


def _variables_in(section: object) -> dict[str, str]:
    variables: dict[str, str] = {}
    waiting = [section]
    seen = set()
    while waiting:
        value = waiting.pop()
        if isinstance(value, _Expanded):
            variables |= value.variables
        elif id(value) not in seen:
            seen.add(id(value))
            waiting += (member for _, member in _members(value))
    return variables


def _hide(message: str, variables: dict[str, str], sections: Mapping[object, dict[str, str]]) -> str:
    lines = []
    for line in message.split("\n"):
        # A line that starts with a place is about that section alone. Elsewhere, a like text is only an example.
        place, colon, problem = line.partition(": ")
        section = place.partition(".")[0]
        if colon and section in sections:
            variables = sections[section]
            lines.append(f"{place}: {_hide_in(problem, variables)}")
        else:
            lines.append(_hide_in(line, variables))
    return "\n".join(lines)


def _hide_in(text: str, variables: Mapping[str, str]) -> str:
    def hide_quoted(quoted: re.Match[str]) -> str:
        """Errors also quote parts of a value, and cut a long one short."""
        for name, value in variables.items():
            spelled = repr(value)[1:-1]
            cut_within = quoted[0].endswith("...") and any(
                spelled.startswith(quoted[2][start:]) for start in range(len(quoted[2]))
            )
            if quoted[2] in spelled or spelled in quoted[2] or cut_within:
                return f"the value with ${{{name}}}"
        return quoted[0]

    text = _QUOTED.sub(hide_quoted, text)
    for name, value in variables.items():
        for line in filter(None, map(str.strip, value.splitlines())):
            text = re.sub(rf"(?<![\w{{]){re.escape(line)}(?![\w}}])", f"${{{name}}}", text)
    return text
