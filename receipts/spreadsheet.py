"""Cells that a spreadsheet shows as text and never runs."""

import unicodedata
from typing import Any

from evalreceipts.receipts.values import as_text

_FORMULA_STARTS = ("=", "+", "-", "@")


def inert_cell(value: Any) -> str:
    """Text that a spreadsheet could take for a formula gets a leading apostrophe. Numbers stay numbers."""
    text = as_text(value).encode(errors="backslashreplace").decode()
    if isinstance(value, int | float):
        return text
    # Some spreadsheets skip leading blanks, and fold full-width signs to plain ones.
    start = unicodedata.normalize("NFKC", text.lstrip()[:1])
    return f"'{text}" if start in _FORMULA_STARTS or text[:1] in ("\t", "\r", "\n") else text
