"""A model's structure, with stand-ins for the numbers that are still to be learned."""

from collections.abc import Mapping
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
