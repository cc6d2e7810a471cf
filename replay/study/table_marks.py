"""Read a table of `item,judge,mark`, with an optional `arm`."""

import unicodedata
from collections.abc import Callable, Hashable, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy

from evalreceipts.receipts.decimals import decimal_text
from evalreceipts.receipts.errors import BadInput
from evalreceipts.receipts.files import PathLike
from evalreceipts.receipts.importers.cells import mark_in, name_in
from evalreceipts.receipts.tables import Row, Table, TableOptions
from evalreceipts.receipts.tables.columns import listed
from evalreceipts.replay.study.marks import MOST_JUDGES, Mark, Marker, MarkKind, Place, Sheet

T = TypeVar("T", bound=Hashable)

_WORDS: dict[MarkKind, tuple[str, ...]] = {
    "tie": ("tie", "tied", "draw"),
    "abstained": ("abstain", "abstained", "undecidable"),
    "failed": ("error", "timeout", "malformed", "truncated", "withheld"),
    "unmarked": ("", "nan", "na", "n/a", "#n/a", "null"),
}


def table_marks(
    path: PathLike,
    *,
    options: TableOptions | None = None,
    published: str | None = None,
    ties: Sequence[str] = (),
    abstentions: Sequence[str] = (),
) -> Sheet:
    """`ties` and `abstentions` name further marks with those meanings. Pass and PASS are one mark, as are 2 and 2.0."""
    table = Table(Path(path), required=("item", "judge", "mark"), optional=("arm",), options=options or TableOptions())
    meaning = _MarkReader(table, ties, abstentions)
    items = _Index(lambda row: _name(table, row, "item"))
    judges = _Index(lambda row: _name(table, row, "judge"), most=MOST_JUDGES)
    arms, marks = _Index(lambda row: name_in(table, row, "arm") or ""), _Index(meaning.read)
    rows: tuple[list[int], list[int], list[int], list[int]] = ([], [], [], [])
    add_item, add_arm, add_judge, add_mark = (column.append for column in rows)
    known_item, known_arm, known_judge, known_mark = (index.by_text.get for index in (items, arms, judges, marks))
    for row in table:
        cell = row.fields.get
        try:
            item, arm = known_item(cell("item")), known_arm(cell("arm"))
            judge, mark = known_judge(cell("judge")), known_mark(cell("mark"))
        except TypeError:
            raise BadInput(f"{table.where(row)}: an item, arm, judge or mark must be text or a number") from None
        add_item(items.add(row, "item") if item is None else item)
        add_arm(arms.add(row, "arm") if arm is None else arm)
        add_judge(judges.add(row, "judge", table) if judge is None else judge)
        add_mark(marks.add(row, "mark") if mark is None else mark)
    names = list(judges.values)
    if len(names) < 2:
        raise BadInput(f"{path} needs marks by at least two judges, but has {listed(names)}")
    if published not in (None, *names):
        raise BadInput(f"{path} has no judge named {published!r}; it has {listed(names)}")
    places = [Place(arm, models=(arm,) if arm else ()) for arm in arms.values]
    sheet = Sheet(
        "", list(items.values), places, [Marker(name, name) for name in names], list(marks.values), rows, published
    )
    _require_single_marks(table, sheet)
    return sheet


class _Index(Generic[T]):
    """Numbers the distinct values of a column. Each spelling is interpreted once."""

    def __init__(self, read: Callable[[Row], T], most: int | None = None) -> None:
        self._read, self._most = read, most
        self.values: dict[T, int] = {}
        self.by_text: dict[Any, int] = {}

    def add(self, row: Row, field: str, table: Table | None = None) -> int:
        number, cell = self.values.setdefault(self._read(row), len(self.values)), row.fields.get(field)
        # As keys, True and 1 are one; as cells they are not.
        if cell is None or type(cell) is str:
            self.by_text[cell] = number
        if table and number == self._most:
            raise BadInput(
                f"{table.where(row)}: more than {self._most} judges; is {table.column(field)!r} the right column?"
            )
        return number


def _name(table: Table, row: Row, field: str) -> str:
    name = name_in(table, row, field)
    if name is None:
        raise BadInput(f"{table.where(row)}: the {table.column(field)} is blank; every row needs one")
    return name if name.isascii() else unicodedata.normalize("NFC", name)


class _MarkReader:
    def __init__(self, table: Table, ties: Sequence[str], abstentions: Sequence[str]) -> None:
        self._table = table
        self._kinds = {word: kind for kind, words in _WORDS.items() for word in words}
        given: tuple[tuple[MarkKind, Sequence[str]], ...] = (("tie", ties), ("abstained", abstentions))
        for kind, words in given:
            self._kinds |= {self.read(Row(0, {"mark": word}, {})).text: kind for word in words}

    def read(self, row: Row) -> Mark:
        text = unicodedata.normalize("NFKC", name_in(self._table, row, "mark") or "").casefold()
        try:
            number = mark_in(self._table, row, "mark")
        except BadInput as error:
            if "--decimal" in str(error):
                raise
            number = None
        value = None if number is None else decimal_text(number)
        if value is not None and isinstance(number, Decimal):
            text = value
        kind = self._kinds.get(text, "mark")
        return Mark(text, kind, value if kind == "mark" else None)


def _require_single_marks(table: Table, sheet: Sheet) -> None:
    item, place, judge, _ = (numpy.array(column) for column in sheet.rows)
    keys = (item * len(sheet.places) + place) * len(sheet.judges) + judge
    ordered = numpy.sort(keys)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    if len(repeated):
        first, second = numpy.flatnonzero(keys == repeated[0])[:2].tolist()
        earlier, later = (row for at, row in enumerate(table) if at in (first, second))
        raise BadInput(
            f"{table.where(later)}: {sheet.judges[judge[first]].name!r} has already marked item "
            f"{sheet.items[item[first]]!r} (at {earlier.line}); {len(repeated):,} of the rows repeat another. "
            "Keep one, or add a column `arm` if they mark different answers"
        )
