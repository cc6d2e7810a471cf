"""What goes into a table reader and what comes out."""

import datetime
import json
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any, Literal, Protocol

import msgspec

# Above this, a float's digits are no longer those of the integer that someone typed.
_LARGEST_EXACT_INTEGER = 2**53


class TableOptions(msgspec.Struct, frozen=True):
    """The command-line options --map FIELD=COLUMN, --encoding, --sheet and --decimal."""

    columns: Mapping[str, str] = {}
    encoding: str | None = None
    sheet: str | None = None
    decimal: Literal[".", ","] | None = None


class Row(msgspec.Struct):
    line: int  # line in a text file, row in a sheet, position in a JSON array; all count from 1
    fields: dict[str, Any]  # the asked-for fields present in this row, under the field's name
    extra: dict[str, Any]  # every other column, under its own header


class Reader(Protocol):
    """One file in one format."""

    unit: str  # what Row.line counts

    def __iter__(self) -> Iterator[Row]: ...

    @property
    def progress(self) -> float: ...


def whole_as_int(number: float) -> int | float:
    return int(number) if number.is_integer() and abs(number) <= _LARGEST_EXACT_INTEGER else number


def cell_text(value: Any) -> Any:
    """A scalar as the text that a CSV of the same table would hold. Strings, None, lists and dicts are unchanged."""
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float):
        return json.dumps(whole_as_int(value))
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, int | Decimal | datetime.timedelta):
        return str(value)
    return value


def shown(value: object) -> str:
    """A value from a file, short enough for a message and with control characters escaped."""
    text = repr(value[:61] if isinstance(value, str) else value)
    return text if len(text) <= 60 else f"{text[:57]}..."
