"""`streamdbn init`"""

import contextlib
import re
import shlex
import textwrap
from pathlib import Path
from typing import Any

from streamdbn.cli.options import read_pairs
from streamdbn.cli.streams import progress, writing
from streamdbn.cli.table_options import as_arguments
from streamdbn.collector import collect_rarely
from streamdbn.documents import merged, read_value
from streamdbn.errors import ConfigError, EvidenceError, StreamDBNError, printable, shown, suggest
from streamdbn.files.parts import open_history
from streamdbn.files.side_tables import Tables
from streamdbn.learning.fit.rereading import saying_once
from streamdbn.learning.select.choices import NONE, Choices, Kind
from streamdbn.learning.select.report import report_page
from streamdbn.learning.select.setup import Setup, set_up
from streamdbn.learning.select.verdict import verdict_on
from streamdbn.learning.select.writing import MODEL_FILE, config_file, model_file

_CONFIG_FILE = "config.yaml"
_REPORT_FILE = "report.html"
_WIDTH = 110
_CONFIG_KEY = re.compile(r"`((?:file|time|input)\.[\w.]+)")


def initialise(names: list[str], tables: Tables, choices: Choices, folder: Path, force: bool) -> None:
    _check_folder(folder, force)
    collect_rarely()
    with saying_once(), open_history(names, rereadable=True, tables=tables) as history:
        try:
            with progress("Learning", 1, to_stdout=False) as advance:
                setup = set_up(history, choices, folder.resolve().name or "plant", advance)
        except EvidenceError as error:
            if key := _CONFIG_KEY.search(str(error)):
                raise EvidenceError(f"{error} Here, write that as --set {key[1]}=...") from None
            raise
        commands = _next_commands(setup, names, tables, folder)
        texts = {
            MODEL_FILE: model_file(setup),
            _CONFIG_FILE: config_file(setup),
            _REPORT_FILE: report_page(setup, history.name, commands).html(),
        }
        _write(folder, texts, history.files)
    with writing(None) as out:
        out.write(_summary(setup, folder, commands).encode(errors="replace"))


def _check_folder(folder: Path, force: bool) -> None:
    try:
        taken = folder.exists() and any(folder.iterdir())
    except OSError as error:
        raise StreamDBNError(f"Cannot write into {folder}: {error.strerror}. Name a folder with -o.") from None
    if taken and not force:
        raise StreamDBNError(
            f"{folder} is not empty. Name another folder, or pass --force to replace its {_CONFIG_FILE}, {MODEL_FILE} "
            f"and {_REPORT_FILE}."
        )


def _write(folder: Path, texts: dict[str, str], inputs: list[Path]) -> None:
    """No file takes its name until all are written."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise StreamDBNError(f"Cannot make {folder}: {error.strerror}. Check the path.") from None
    with contextlib.ExitStack() as stack:
        for name, text in texts.items():
            stack.enter_context(writing(folder / name, inputs)).write(text.encode(errors="replace"))


def _next_commands(setup: Setup, names: list[str], tables: Tables, folder: Path) -> list[str]:
    config = str(folder / _CONFIG_FILE)
    files = ["FILE" if name == "-" else name for name in names] + as_arguments(tables)
    posteriors = ["-o", str(folder / "posteriors.csv")]
    commands = [["replay", config, *files, *posteriors, "--alerts", str(folder / "alerts.jsonl")]]
    commands += [["evaluate", config, *files, "--labels", label] for label in setup.survey.labels[:1]]
    commands.append(["run", config, "--brokers", "localhost:9092"])
    return [shlex.join(["streamdbn", *command]) for command in commands]


def _summary(setup: Setup, folder: Path, commands: list[str]) -> str:
    def wrapped(text: str, first: str = "", rest: str = "") -> str:
        return textwrap.fill(
            printable(text), _WIDTH, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False
        )

    lines = ["Decided (the option in brackets changes each):"]
    lines += [wrapped(decision, "- ", "  ") for decision in setup.decisions]
    lines += ["", wrapped(verdict_on(setup).text), ""]
    lines.append(f"Wrote {_CONFIG_FILE}, {MODEL_FILE} and {_REPORT_FILE} in {folder}.")
    lines.append("Next, replay this history or a later one, or watch a topic:")
    lines += [f"  {command}" for command in commands]
    return "\n".join(lines) + "\n"


def read_kinds(given: list[str]) -> dict[str, Kind]:
    pairs = dict(read_pairs(given, "--kind", "load=condition", free_side="left"))
    for kind in pairs.values():
        if kind not in list(Kind):
            raise ConfigError(f"--kind: {shown(kind)} is not a kind of column. {suggest(kind, map(str, Kind))}")
    return {column: Kind(kind) for column, kind in pairs.items()}


def read_missing(given: list[str]) -> dict[str, list[float]]:
    missing: dict[str, list[float]] = {}
    for column, value in read_pairs(given, "--missing", "flow=-9999", free_side="left"):
        sentinels = missing.setdefault(column, [])
        if value == NONE:
            continue
        try:
            sentinels.append(float(value))
        except ValueError:
            raise ConfigError(f"--missing: {shown(value)} is not a number. Write one, or {NONE}.") from None
    return missing


def read_settings(given: list[str]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for text in given:
        path, equals, value = text.partition("=")
        keys = path.strip().split(".")
        if not equals or len(keys) < 2 or keys[0] == "model":
            raise ConfigError(f"--set is {shown(text)}. Write a section, a key and a value: time.zone=Europe/Berlin.")
        nested: Any = read_value(value, f"--set {path}", ConfigError)
        for key in reversed(keys):
            nested = {key: nested}
        settings = merged(settings, nested)
    return settings
