"""The guard on every file that a command writes."""

from collections.abc import Iterable
from pathlib import Path

from streamdbn.errors import StreamDBNError


def refuse_to_overwrite(path: Path, inputs: Iterable[Path]) -> None:
    if path.is_file() and any(each.exists() and path.samefile(each) for each in inputs):
        raise StreamDBNError(f"{path} is one of this command's inputs, and would be overwritten. Choose another path.")
