"""A model's structure, with stand-ins for the numbers that are still to be learned."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from streamdbn.model.network import Model
from streamdbn.model.schema import LEARN, ModelFile
from streamdbn.model.unknowns import Unknown

Place = tuple[str, int]  # a variable, and the index of one of its distributions


class Outline(NamedTuple):
    model: Model  # its stand-ins allow exactly the evidence that the learned numbers will
    unknowns: Mapping[Place, Unknown]
    file: ModelFile

    @property
    def unbounded(self) -> list[str]:
        """The variables whose `valid` is to be learned."""
        entries = self.file.variables.items()
        return [name for name, entry in entries if isinstance(entry.valid, str) and entry.valid == LEARN]

    def with_missing(self, sentinels: Mapping[str, Sequence[float]]) -> "Outline":
        """As if the file had these among each variable's `missing` too."""
        variables = dict(self.model.variables)
        entries = dict(self.file.variables)
        for name, values in sentinels.items():
            missing = [*variables[name].missing, *values]
            variables[name] = dataclasses.replace(variables[name], missing=tuple(missing))
            entries[name] = entries[name].model_copy(update={"missing": missing})
        file = self.file.model_copy(update={"variables": entries})
        return Outline(Model(self.model.name, variables), self.unknowns, file)
