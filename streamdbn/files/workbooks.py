"""Reads spreadsheets. Each sheet is turned into CSV, so that its header and cells are found as a CSV file's are."""

import csv
import io
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from streamdbn.config.files import File
from streamdbn.errors import EvidenceError, listed, shown, suggest
from streamdbn.files.delimited import read_delimited
from streamdbn.files.headers import Wanted
from streamdbn.files.layout import NoHeaderError
from streamdbn.files.lines import in_lines
from streamdbn.files.rows import Rows
from streamdbn.ingest.values import whole_if_exact

_BLOCK_CHARACTERS = 512 * 1024


def read_workbook(file: io.BufferedIOBase, name: str, settings: File, wanted: Wanted | None) -> Iterator[Rows]:
    """The sheet that `file.sheet` names, or else the only one that holds a table of what is wanted."""
    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(file.read()))
        if settings.sheet and settings.sheet not in workbook.sheet_names:
            raise EvidenceError(
                f"{name} has no sheet {shown(settings.sheet)}. {suggest(settings.sheet, workbook.sheet_names)}"
            )
        titles = [settings.sheet] if settings.sheet else workbook.sheet_names
        sheets = [workbook.get_sheet_by_name(title, load_merged_cells=False) for title in titles]
    except CalamineError as error:
        raise EvidenceError(
            f"Cannot read {name} as a workbook: {error}. Check that it is whole and has no password, or save it as CSV."
        ) from None
    settings = settings.model_copy(update={"separator": ",", "decimal": settings.decimal or "point"})
    tables = [sheet for sheet in sheets if _holds_table(sheet, settings, wanted)] if len(sheets) > 1 else sheets
    if len(tables) > 1:
        raise EvidenceError(
            f"{name} has tables in the sheets {listed(shown(sheet.name) for sheet in tables)}. Name one in "
            "`file.sheet`, or save each as CSV and name them all."
        )
    yield from _rows((tables or sheets)[0], name, settings, wanted)


def _holds_table(sheet: CalamineSheet, settings: File, wanted: Wanted | None) -> bool:
    try:
        rows = next(_rows(sheet, sheet.name, settings, wanted), None)
    except NoHeaderError:
        return False
    return (
        rows is not None and len(rows.header.names) > 1 and (wanted is None or wanted.found_in(rows.header.names) > 1)
    )


def _rows(sheet: CalamineSheet, name: str, settings: File, wanted: Wanted | None) -> Iterator[Rows]:
    return read_delimited(in_lines(_as_csv(sheet, "," if settings.decimal == "comma" else ".")), name, settings, wanted)


def _as_csv(sheet: CalamineSheet, decimal_mark: str) -> Iterator[bytes]:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for row in sheet.iter_rows() if sheet.height else ():
        writer.writerow([_as_text(cell, decimal_mark) for cell in row])
        if text.tell() > _BLOCK_CHARACTERS:
            yield text.getvalue().encode()
            text.seek(0)
            text.truncate()
    yield text.getvalue().encode()


def _as_text(cell: Any, decimal_mark: str) -> str:
    """A row stays on one line, so that its line is its number in the sheet."""
    if isinstance(cell, timedelta):
        cell = cell.total_seconds()
    if isinstance(cell, float):
        return str(whole_if_exact(cell)).replace(".", decimal_mark)
    return " ".join(str(cell).splitlines())
