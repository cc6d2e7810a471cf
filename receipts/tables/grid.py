"""What delimited text and sheets share: a header somewhere near the top, then rows of cells."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec

from evalreceipts.receipts.errors import BadInput
from evalreceipts.receipts.tables.columns import Columns, Layout, tidy
from evalreceipts.receipts.tables.rows import Row, cell_text, shown

NumberedCells = tuple[int, list[Any]]


class Header(msgspec.Struct, frozen=True):
    line: int
    names: list[str]  # up to the last column that has a name
    width: int  # with the empty cells after it
    complete: bool  # holds every required column
    matches: tuple[int, int]

    def rank(self) -> tuple[int, ...]:
        """Higher is likelier. Short of a complete header, the nearest miss makes the most useful message."""
        if self.complete:
            return (1, -self.line, *self.matches, len(self.names))
        return (0, *self.matches, len(self.names) > 1, -self.line, len(self.names))


def is_blank(cells: Sequence[Any]) -> bool:
    return all(isinstance(cell, str) and not tidy(cell) for cell in cells)


def find_header(top_rows: Iterable[NumberedCells], columns: Columns) -> Header | None:
    """The first row that holds the required columns, else the nearest miss, else None if every row is blank."""
    best = None
    for line, cells in top_rows:
        names = [cell_text(cell) for cell in cells]
        while names and not tidy(names[-1]):
            names.pop()
        if not names:
            continue
        header = Header(line, names, len(cells), columns.are_in(names), columns.count_matches(names))
        if header.complete:
            return header
        if best is None or header.rank() > best.rank():
            best = header
    return best


def rows_under(header: Header, layout: Layout, body: Iterable[NumberedCells], where: str) -> Iterator[Row]:
    """Turn the cells below a header into rows. `where` lacks only the number, as in "a.csv, line"."""
    names, width = header.names, len(header.names)
    field_positions, extra_positions = layout.fields, layout.extra
    shape = _RowShape(header, where)
    for line, cells in body:
        # Nearly every row starts with a value, which spares it the full test.
        first = cells[0] if cells else ""
        if (not first or (type(first) is str and first.isspace())) and is_blank(cells):
            continue
        if len(cells) != width or shape.first_line is None or shape.padded_to:
            shape.check(line, cells)
        if first == names[0] and width > 1 and cells[:width] == names:
            raise BadInput(f"{where} {line}: the header appears again, as when files are joined; delete this copy")
        # Plain loops: before Python 3.12 each comprehension costs a function call.
        fields, extra = {}, {}
        for name, position in field_positions:
            fields[name] = cells[position]
        for name, position in extra_positions:
            if (cell := cells[position]) != "":
                extra[name] = cell
        yield Row(line, fields, extra)


class _RowShape:
    """Tells harmless empty cells at the end of a row from cells that an unquoted delimiter pushed along."""

    def __init__(self, header: Header, where: str) -> None:
        self._header = header
        self._where = where
        self.first_line: int | None = None
        self.padded_to = 0  # set if the first row runs past the header; then every row must

    def check(self, line: int, cells: list[Any]) -> None:
        named, count = len(self._header.names), len(cells)
        if count < named:
            raise BadInput(
                f"{self._where} {line}: fewer cells ({count}) than the header ({named}). "
                "The row is cut short, or a cell with a line break needs quotes"
            )
        if not is_blank(cells[named:]):
            stray = next(cell for cell in cells[named:] if not is_blank([cell]))
            raise self._too_wide(line, f"{shown(stray)} has no column")
        if self.first_line is None:
            self.first_line = line
            self.padded_to = count if count > self._header.width else 0
        elif self.padded_to and count <= self._header.width:
            raise self._too_wide(self.first_line, f"it has {self.padded_to}")
        elif count > max(self._header.width, self.padded_to):
            raise self._too_wide(line, f"it has {count}")

    def _too_wide(self, line: int, detail: str) -> BadInput:
        return BadInput(
            f"{self._where} {line}: more cells than the header's {len(self._header.names)} ({detail}). "
            "Name the column, or put quotes around a cell that holds the delimiter"
        )
