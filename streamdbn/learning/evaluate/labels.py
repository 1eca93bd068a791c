"""`--labels`: a column that says which slices were faulty, and that the model knows nothing of."""

import contextlib
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import numpy as np

from streamdbn.arrays import Floats
from streamdbn.config import Config, Input, Source
from streamdbn.documents import validate
from streamdbn.errors import ConfigError, EvidenceError, shown
from streamdbn.files.headers import loosely, table_sources
from streamdbn.learning.history.histories import Flags
from streamdbn.model import Role, Variable

CARRIER = "the column of labels"  # the name of the covariate

_WORDS = {"true": "1", "yes": "1", "false": "0", "no": "0"}
_SPELLINGS = {spell(word): code for word, code in _WORDS.items() for spell in (str.lower, str.title, str.upper)}


@dataclass(frozen=True)
class LabelColumn:
    """Owns the way in which the column is read.

    It rides through the readers as a covariate that nothing depends on. So it has every format and mapping that a
    reading has, and stays with its record through sorting.
    """

    field: str
    faulty: tuple[str, ...] = ()  # the values that mark a fault; with none, any number but 0 does

    @classmethod
    def parse(cls, text: str) -> "LabelColumn":
        """`anomaly`, or `status=broken|leaking`."""
        field, equals, values = text.partition("=")
        faulty = tuple(value.strip() for value in values.split("|")) if equals else ()
        if not (field.strip() and all(faulty)):
            raise ConfigError(
                f"`labels` is {shown(text)}. Name a column, as in anomaly, or a column and its values that mark a "
                "fault, as in status=broken|leaking."
            )
        return cls(field.strip(), faulty)

    def added_to(self, config: Config, withheld: Collection[str]) -> Config:
        self._check_unseen(config, withheld)
        carrier = Variable(CARRIER, Role.COVARIATE, states=(), distributions=(), covariate=0.0)
        model = replace(config.model, variables={**config.model.variables, CARRIER: carrier})
        mapping = config.input or Input()
        sources = {**mapping.variables, CARRIER: self._source()}
        return replace(config, model=model, input=mapping.model_copy(update={"variables": sources}))

    def _check_unseen(self, config: Config, withheld: Collection[str]) -> None:
        for name, source in table_sources(config).items():
            is_evidence = name in config.model.variables and name not in withheld
            if is_evidence and loosely(self.field) in map(loosely, source.field):
                raise ConfigError(
                    f"The model reads the column {shown(self.field)} as {name}, so it would be told the answers. Take "
                    "that variable out of the model, or name another column of labels."
                )

    def _source(self) -> Source:
        entry: dict[str, object] = {"field": self.field, "labels": _SPELLINGS}
        if self.faulty:
            # Any other value matches as the empty text at its end. pandas writes 1.0 for 1.
            values = "|".join(map(re.escape, self.faulty))
            entry["match"] = rf"(^(?:{values})(?=(?:\.0*)?$)|$)"
            entry["labels"] = {"": "0", **dict.fromkeys(self.faulty, "1")}
        return validate(Source, entry, ConfigError)

    @contextlib.contextmanager
    def explaining(self) -> Iterator[None]:
        """The readers would blame a sensor for a column of words."""
        try:
            yield
        except EvidenceError as error:
            if CARRIER not in str(error):
                raise
            raise self._unreadable() from None

    def _unreadable(self) -> EvidenceError:
        return EvidenceError(
            f"The history has no labels in a column {shown(self.field)}. Check its name. It should hold 0 or false "
            "where the machine is healthy. For other words, name those that mark a fault: "
            f"{self.field}=broken|leaking."
        )

    def check_found(self, faults: Floats, was_read: Flags) -> None:
        """`faults` is 1, 0 or NaN for each row, and `was_read` says whether it has a reading."""
        column = shown(self.field)
        if np.isnan(faults).all():
            raise self._unreadable()
        if self.faulty and not (faults == 1).any():
            raise EvidenceError(
                f"The column {column} never holds {' or '.join(map(shown, self.faulty))}. Spell the values as the "
                "history does. If it has no fault, leave out `labels`: every firing is then a false alarm."
            )
        if not (faults == 0).any() and np.isnan(faults[was_read]).any():
            raise EvidenceError(
                f"The column {column} marks faults, but no slice as healthy. If every other slice is healthy, name the "
                f"values that mark a fault, as in {self.field}=1."
            )
