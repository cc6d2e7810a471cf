"""Excel workbooks."""

import zipfile
import zlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError
from xml.parsers.expat import ExpatError

import msgspec
from python_calamine import CalamineError, CalamineWorkbook

from evalreceipts.receipts.errors import BadInput
from evalreceipts.receipts.tables import limits
from evalreceipts.receipts.tables.columns import Columns, folded, listed
from evalreceipts.receipts.tables.grid import rows_under
from evalreceipts.receipts.tables.header import Header, NumberedCells, find_header, lay_out
from evalreceipts.receipts.tables.rows import Row, cell_text, shown, whole_as_int
from evalreceipts.receipts.tables.workbook_survey import WorkbookSurvey

_DAMAGE = (CalamineError, zipfile.BadZipFile, zlib.error, ExpatError, ParseError)
# What zipfile and the survey raise for absent or encrypted parts and for malformed cell references.
_DAMAGED_PARTS = (LookupError, ValueError, OverflowError, RuntimeError, EOFError, OSError)


class _Sheet(msgspec.Struct, frozen=True):
    name: str
    header: Header
    cells: list[list[Any]]
    faults: dict[int, str]


class WorkbookReader:
    unit = "row"

    def __init__(self, path: Path, columns: Columns, sheet_name: str | None) -> None:
        self._path = path
        try:
            self._sheet = sheet = _choose_sheet(path, columns, sheet_name)
        except _DAMAGE + _DAMAGED_PARTS as error:
            raise BadInput(
                f"{path} is not a readable xlsx workbook ({shown(str(error))}). "
                "Save it again as .xlsx without a password, or give it the suffix of its real format"
            ) from None
        self._layout = lay_out(sheet.header, columns, f"{path}, sheet {shown(sheet.name)}, row {sheet.header.line}")
        for row, fault in sheet.faults.items():
            if row >= sheet.header.line:
                raise BadInput(f"{path}, row {row}: {fault}")
        self.progress = 0.0

    def __iter__(self) -> Iterator[Row]:
        return rows_under(self._sheet.header, self._layout, self._body(), f"{self._path}, row")

    def _body(self) -> Iterator[NumberedCells]:
        rows = self._sheet.cells
        for number, cells in islice(enumerate(rows, 1), self._sheet.header.line, None):
            self.progress = number / len(rows)
            yield number, [cell if type(cell) is str else _plain(cell) for cell in cells]
        self.progress = 1.0


def _plain(cell: Any) -> Any:
    """A workbook stores every number as a float, and JSON has no dates."""
    if isinstance(cell, float):
        return whole_as_int(cell)
    return cell if isinstance(cell, int) else cell_text(cell)


def _choose_sheet(path: Path, columns: Columns, wanted: str | None) -> _Sheet:
    with zipfile.ZipFile(path) as archive:
        survey = WorkbookSurvey(archive, path)
        names = survey.sheet_names
        if wanted is not None:
            names = [wanted] if wanted in names else [name for name in names if folded(name) == folded(wanted)]
            if not names:
                raise BadInput(f"{path} has no sheet {wanted!r}. Pass --sheet with one of {listed(survey.sheet_names)}")
        faults = {name: survey.check_sheet(name) for name in names}

    sheets = []
    with CalamineWorkbook.from_path(path) as workbook:
        for name in names:
            cells = workbook.get_sheet_by_name(name).to_python(skip_empty_area=False)
            if header := find_header(enumerate(cells[: limits.MAX_HEADER_LINE], 1), columns):
                sheets.append(_Sheet(name, header, cells, faults[name]))
    if not sheets:
        raise BadInput(f"{path} is empty: no header row in {listed(names)}")
    fitting = [sheet for sheet in sheets if sheet.header.complete] or sheets
    if len(fitting) == 1:
        return fitting[0]
    choice = f"Choose one of {listed(sheet.name for sheet in fitting)} with --sheet"
    if fitting[0].header.complete:
        raise BadInput(f"{path}: several sheets have the columns needed. {choice}")
    nearest = max(sheets, key=lambda sheet: sheet.header.rank())
    raise BadInput(
        f"{path}: no sheet has the columns {listed(columns.mapped.get(field, field) for field in columns.required)}. "
        f"Columns found in {shown(nearest.name)}: {listed(nearest.header.names)}. "
        f"{choice}, and name its columns with --map FIELD=COLUMN"
    )
