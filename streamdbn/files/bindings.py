"""Which column of a table holds each field that the config reads."""

from pathlib import PurePath

from streamdbn.config import Config, Input, Source
from streamdbn.errors import EvidenceError, listed, shown, suggest
from streamdbn.files.cells import Cells
from streamdbn.files.findings import Findings
from streamdbn.files.headers import Names, is_unnamed, narrow_sources, table_sources, with_numbers
from streamdbn.files.parts import Part
from streamdbn.files.readings import Reading
from streamdbn.files.rows import Header, Rows
from streamdbn.ingest.conversions import converter
from streamdbn.ingest.values import FLAGS


class Bindings:
    """Made once for each header. It raises if a column is lacking, and warns of those that it leaves out.

    Beside the header's own columns there are those of the file's path: its partition, and `$file`.
    """

    def __init__(self, config: Config, header: Header, part: Part, alone: bool, findings: Findings) -> None:
        """`alone` says that no other table of the history can hold another entity."""
        self.header = header
        self._findings = findings
        self._input = config.input or Input()
        self._columns = with_numbers(header.names)
        own = Names(self._columns)
        constants = {name: value for name, value in part.partition.items() if not own.places(name)}
        self._constants = [*constants.values(), part.stem]
        self._names = Names([*self._columns, *constants, "$file"])
        self._places: dict[str, int] = {}  # of the fields that are used
        self.sources = table_sources(config)
        self.narrow = narrow_sources(config)
        self.dated_time: Source | None = None  # for a `time` that proves to be only the time of day
        self._find_entity(part, alone)
        self._find_time(config)
        self._find_others()
        self.readings = self._find_readings(config)
        used = set(self._places.values())
        self.ignored = [name.strip() for place, name in enumerate(header.names) if name.strip() and place not in used]
        if self.ignored:
            ignored = listed(map(shown, self.ignored))
            findings.warn_once(f"Ignoring the columns {ignored}. To use one, name it in `input.variables`.")

    def cells(self, rows: Rows, field: str) -> Cells:
        place = self._places[field]
        if place < len(self._columns):
            return rows.cells(place)
        return Cells.constant(self._constants[place - len(self._columns)], rows.height)

    def column(self, source: Source) -> int | None:
        """The header's column, if the source is just one of them."""
        if len(source.field) == 1 and (place := self._places[source.field[0]]) < len(self._columns):
            return place
        return None

    def plain_column(self, source: Source) -> int | None:
        """The same, if its cells are not converted."""
        return None if source.plus or converter(source, "") else self.column(source)

    def _find(self, source: Source) -> bool:
        places = {field: self._names.column(field, self.header.file) for field in source.field}
        self._places |= {field: place for field, place in places.items() if place is not None}
        return None not in places.values()

    def _lacks(self, source: Source, option: str) -> str:
        field = next(field for field in source.field if field not in self._places)
        return f"{self.header.file} has no column {shown(field)} for `input.{option}`. {suggest(field, self._columns)}"

    def _require(self, source: Source | None, option: str) -> None:
        if source and not self._find(source):
            raise EvidenceError(self._lacks(source, option))

    def _find_entity(self, part: Part, alone: bool) -> None:
        if not self._input.keyed or self._find(self.sources["entity"]):
            self._require(self.sources["entity"], "entity")
            return
        if not alone:
            raise EvidenceError(
                f"{self.header.file} has no `entity` column, so it is not clear whether the files are of one machine "
                "or of several. Set `input.entity` to a column's name, to `{constant: NAME}` for one machine, or to "
                "`$file` for one in each file."
            )
        entity = PurePath(part.stem).name
        self.sources["entity"] = Source(constant=entity)
        self._findings.warn_once(
            f"There is no `entity` column, so every row belongs to one entity, {shown(entity)}. If a column tells "
            "machines apart, name it in `input.entity`."
        )

    def _find_time(self, config: Config) -> None:
        source = self.sources["time"]
        clock = config.time.slice is not None
        named = self._input.time is not None and self._input.time.located
        if clock and not named and not self._find(source):
            # pandas writes its index with no name: first in CSV, and last in Parquet.
            index = [name for name, given in zip(self._columns, self.header.names, strict=True) if is_unnamed(given)]
            if index and not config.file.row_names:
                source = self.sources["time"] = source.model_copy(update={"field": index[:1]})
        self._require(source, "time")
        self._require(source.plus, "time.plus")
        if self.column(source) in self.header.durations:
            column = source.field[0]
            raise EvidenceError(
                f"The column {shown(column)} of {self.header.file} holds durations, not times. Give `time.slice` a "
                f"duration, and say when they start: `input.time: {{constant: 2026-01-01T00:00Z, plus: {column}}}`."
            )
        if clock and self.plain_column(source) is not None and len(self._names.places("date")) == 1:
            dated = source.model_copy(update={"field": ["date", *source.field]})
            self.dated_time = dated if self._find(dated) else None

    def _find_others(self) -> None:
        for flag in FLAGS:
            if getattr(self._input, flag):
                self._require(self.sources[flag], flag)
            elif not self._find(self.sources[flag]):
                del self.sources[flag]
        for option, source in zip(["narrow.name", "narrow.value"], self.narrow, strict=False):
            self._require(source, option)
        self._require(self._input.quality, "quality")

    def _find_readings(self, config: Config) -> list[Reading]:
        readings = []
        for column, (name, variable) in enumerate(config.model.variables.items()):
            if (source := self.sources.get(name)) is None:
                continue
            if self.narrow or self._find(source):
                self._require(source.quality, f"variables.{name}.quality")
                readings.append(Reading(column, variable, [*self.narrow[1:], source]))
            elif name in self._input.variables and not variable.static:  # which a table of attributes may hold
                self._findings.warn_once(self._lacks(source, f"variables.{name}"))
        if not readings and FLAGS.keys().isdisjoint(self.sources):
            raise EvidenceError(
                f"No column of {self.header.file} is a variable of the model. It has "
                f"{listed(map(shown, self._columns))}. Say which is which in `input.variables`, such as "
                f"{{{config.model.sensors[0]}: COLUMN}}, or set `input.narrow` if each row names its sensor."
            )
        return readings
