"""Find the header of delimited text or of a sheet, below any titles and blank rows."""

from collections.abc import Iterable
from typing import Any

import msgspec

from evalreceipts.receipts.errors import BadInput
from evalreceipts.receipts.tables.columns import Columns, Layout, tidy
from evalreceipts.receipts.tables.rows import cell_text

NumberedCells = tuple[int, list[Any]]


class Header(msgspec.Struct, frozen=True):
    line: int
    names: list[str]  # up to the last column that has a name
    width: int  # with the empty cells after it
    complete: bool  # holds every required column
    matches: tuple[int, int]
    follows_data: bool  # the rows just above are as full as it is, which titles are not

    def rank(self) -> tuple[int, ...]:
        """Higher is likelier. Short of a complete header, the nearest miss makes the most useful message."""
        if self.complete:
            return (1, -self.line, *self.matches, len(self.names))
        return (0, *self.matches, len(self.names) > 1, -self.line, len(self.names))


def find_header(top_rows: Iterable[NumberedCells], columns: Columns) -> Header | None:
    """The first row that holds the required columns, else the nearest miss, else None if every row is blank."""
    best = None
    filled_by_row: list[int] = []
    for line, cells in top_rows:
        names = [cell_text(cell) for cell in cells]
        while names and not tidy(names[-1]):
            names.pop()
        # With a single column, only their number tells titles from data.
        needed = 2 if len(names) > 1 else 4
        follows_data = sum(filled >= len(names) for filled in filled_by_row[-needed:]) == needed
        filled_by_row.append(sum(map(bool, names)))
        if not names:
            continue
        header = Header(line, names, len(cells), columns.are_in(names), columns.count_matches(names), follows_data)
        if header.complete:
            return header
        if best is None or header.rank() > best.rank():
            best = header
    return best


def lay_out(header: Header, columns: Columns, where: str) -> Layout:
    layout = columns.layout(header.names, where)
    if header.follows_data:
        raise BadInput(
            f"{where}: this looks like the header, but the rows above it look like data. If they are titles, leave "
            "a blank row under them; if the real header is among them, name its columns with --map FIELD=COLUMN"
        )
    return layout
