"""Read another tool's JSON without relying on its shape: a field that is missing or odd reads as unknown."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from evalreceipts.receipts import limits
from evalreceipts.receipts.credentials import scrub
from evalreceipts.receipts.decimals import decimal_text
from evalreceipts.receipts.digests import digest_of
from evalreceipts.receipts.errors import BadInput
from evalreceipts.receipts.tables.limits import MAX_WHOLE_FILE_BYTES
from evalreceipts.receipts.tables.strict_json import parse_from_line
from evalreceipts.receipts.tables.text import read_whole
from evalreceipts.receipts.values import as_text, is_text, pre_encoded

Json = dict[str, Any]
# Text as it is, nothing as "", and anything else as JSON.
text = as_text

# Far above any real count, and low enough that the sums within one attempt still fit a row.
_LARGEST_COUNT = 2**36
# A score's name joins up to three of these.
_LONGEST_NAME = limits.NAME_CHARS // 4


class Parsed(NamedTuple):
    """`strict` says that the text was standard JSON, with no NaN or lone surrogate."""

    value: Any
    strict: bool

    def stored(self, part: Any) -> Any:
        """A part of the value, in the form that is quickest to store."""
        return pre_encoded(part) if self.strict else part


def parse(data: str | bytes, where: str, first_line: int = 1) -> Parsed:
    try:
        return Parsed(msgspec.json.decode(data), True)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        pass
    try:
        decoded = data if isinstance(data, str) else data.decode(errors="surrogatepass")
    except UnicodeError:
        raise BadInput(f"{where} is not UTF-8 text") from None
    return Parsed(parse_from_line(decoded, where, first_line), False)


def read_document(path: Path) -> Parsed:
    return parse(read_whole(path, None, MAX_WHOLE_FILE_BYTES), str(path))


def mapping(value: Any) -> Json:
    return value if type(value) is dict else {}


def listing(value: Any) -> list[Any]:
    return value if type(value) is list else []


def mappings(value: Any) -> list[Json]:
    return [member for member in value if type(member) is dict] if type(value) is list else []


def at(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if type(value) is dict else None
    return value


def picked(fields: Any, *keys: str) -> Json:
    """Those of the keys that hold something."""
    return {key: value for key in keys if (value := at(fields, key)) not in (None, "", [], {})}


def without(fields: Any, *keys: str) -> Json:
    return {key: value for key, value in mapping(fields).items() if key not in keys}


def scrub_error(holder: Any) -> None:
    """In place, as the record itself is stored too."""
    if type(holder) is dict and holder.get("error"):
        holder["error"] = scrub(holder["error"])


def name(value: Any) -> str:
    """Text that a row or a manifest can hold. Different values keep different names; nothing gives ""."""
    spelt = str(value) if type(value) is int else as_text(value)
    if not is_text(spelt):
        spelt = spelt.encode(errors="backslashreplace").decode()
    return (
        spelt if len(spelt) <= _LONGEST_NAME else f"{spelt[: _LONGEST_NAME - 20]}...{digest_of(spelt.encode())[-16:]}"
    )


def count(value: Any) -> int | None:
    if type(value) is str:
        value = number(value)
    return int(value) if type(value) in (int, float) and 0 <= value <= _LARGEST_COUNT else None


def number(value: Any) -> float | int | None:
    """A finite number, also where it was written as a boolean or as text."""
    if isinstance(value, str):
        try:
            value = {"true": 1, "false": 0}.get(value.lower(), value)
            value = float(value)
        except ValueError:
            return None
    if isinstance(value, int):
        return int(value) if abs(value) < 10**300 else None
    return value if isinstance(value, float) and math.isfinite(value) else None


def decimal(value: Any) -> str | None:
    return None if (found := number(value)) is None else decimal_text(found)


def milliseconds(seconds: Any) -> float | None:
    found = number(seconds)
    return None if found is None or not 0 <= found < _LARGEST_COUNT else round(found * 1000.0, 3)
