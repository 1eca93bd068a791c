"""Finds the reader for a model's source."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

from streamdbn.documents import read_bytes, read_document
from streamdbn.errors import ModelError
from streamdbn.model.formats import agrum
from streamdbn.model.formats.conversion import Conversion
from streamdbn.model.formats.genie import read_xdsl
from streamdbn.model.loading import build_model, build_outline
from streamdbn.model.network import Model
from streamdbn.model.outline import Outline

log = logging.getLogger("streamdbn")

_UNREAD_SUFFIXES = (".oobn", ".dsl", ".dne", ".neta", ".bifxml", ".xmlbif", ".uai", ".pgmx")


def load_model(source: str | PathLike[str] | object) -> Model:
    """Reads a model file (YAML or JSON), a GeNIe .xdsl, a .bif or .net, or a pyAgrum BayesNet or KTBN.

    Whatever a conversion leaves out or assumes is logged as a warning.
    """
    if isinstance(source, str | PathLike):
        return read_model_file(Path(source))[0]
    return _build(agrum.read_agrum_object(source))


def read_model_file(path: Path) -> tuple[Model, Conversion]:
    conversion = _convert(path)
    with _naming(path):
        return _build(conversion), conversion


def load_outline(path: Path) -> Outline:
    """Reads a model file that may lack numbers."""
    conversion = _convert(path)
    with _naming(path):
        return build_outline(conversion.document)


def _convert(path: Path) -> Conversion:
    suffix = path.suffix.lower()
    if suffix in _UNREAD_SUFFIXES:
        raise ModelError(
            f"{path}: {suffix} files cannot be read. Save the model as GeNIe's .xdsl, or unroll it for at least two "
            "slices and save that as .bif or .net."
        )
    if suffix != ".xdsl" and suffix not in agrum.SUFFIXES:
        return Conversion(read_document(path, ModelError))
    data = read_bytes(path, ModelError)
    with _naming(path):
        return read_xdsl(data) if suffix == ".xdsl" else agrum.read_agrum_file(path)


def _build(conversion: Conversion) -> Model:
    model = build_model(conversion.document)
    for note in conversion.notes:
        log.warning("%s", note)
    return model


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from None
