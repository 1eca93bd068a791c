"""Reads a config for `fit` or `evaluate`, which run it with another model than the one it names."""

import contextlib
from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from streamdbn.config import Config, ConfigFile, build_config
from streamdbn.documents import read_document, validate
from streamdbn.errors import ConfigError, shown
from streamdbn.formats import Format
from streamdbn.model import Model
from streamdbn.model.loading import build_outline
from streamdbn.model.outline import Outline
from streamdbn.model.renewals import with_renewals
from streamdbn.model.sources import load_outline

ConfigSource = Mapping[str, Any] | str | PathLike[str]


class Settings:
    """Owns a config's contents as they were given, and builds the config afresh for each model that is tried."""

    def __init__(self, source: ConfigSource, form: Format | None = None, sort: bool = False) -> None:
        """`form` and `sort` are those of `Config.reading`."""
        if not isinstance(source, Mapping | str | PathLike):
            raise ConfigError(f"Found {shown(source)} for the config. Pass its file's path, or its contents.")
        self.path = None if isinstance(source, Mapping) else Path(source)
        self.data: Any = read_document(self.path, ConfigError) if self.path else source
        self._reading = form, sort
        with self._naming():
            if isinstance(self.data, Mapping) and "variables" in self.data:
                build_config(self.data)  # which says that this is a model
            self.learn = validate(ConfigFile, self.data, ConfigError).learn

    @contextlib.contextmanager
    def _naming(self) -> Iterator[None]:
        try:
            yield
        except ConfigError as error:
            raise ConfigError(f"{self.path}: {error}" if self.path else str(error)) from None

    @property
    def _structure(self) -> object:
        return self.data["model"] if self.learn.structure is None else self.learn.structure

    @property
    def structure_path(self) -> Path | None:
        return self._located(self._structure)

    @property
    def model_path(self) -> Path | None:
        return self._located(self.data["model"])

    def _located(self, model: object) -> Path | None:
        return (self.path.parent if self.path else Path()) / model if isinstance(model, str | PathLike) else None

    def outline(self) -> Outline:
        if self.structure_path:
            return load_outline(self.structure_path)
        if isinstance(self._structure, Mapping):
            return build_outline(self._structure)
        with self._naming():
            raise ConfigError(
                f"Found {shown(self._structure)} for the model to fit. Give its file's path, or its contents."
            )

    def config(self, model: Model | None, **sections: object) -> Config:
        """With `model`, if given, and with `sections` in place of its own. One that is None is left out."""
        data = {**self.data, **({"model": with_renewals(model)} if model else {}), **sections}
        with self._naming():
            config = build_config({key: value for key, value in data.items() if value is not None}, self.path)
        return config.reading(*self._reading)
