"""The `convert` and `schema` commands."""

import json
from pathlib import Path

from streamdbn.cli.streams import writing
from streamdbn.documents import as_yaml
from streamdbn.errors import StreamDBNError
from streamdbn.model.json_schema import model_json_schema
from streamdbn.model.sources import read_model_file


def convert_model(source: Path, output: Path | None) -> None:
    if output and output.suffix.lower() == ".json":
        raise StreamDBNError(f"{output} would be read as JSON, but `convert` writes YAML. End the name in .yaml.")
    _, conversion = read_model_file(source)
    with writing(output, [source]) as file:
        file.write(as_yaml(conversion.document, conversion.notes).encode())


def print_schema() -> None:
    with writing(None) as file:
        file.write(json.dumps(model_json_schema(), indent=2).encode() + b"\n")
