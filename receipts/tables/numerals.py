"""Numbers as people and spreadsheets write them, read exactly and without guessing."""

import re
from decimal import Decimal
from typing import Any

from evalreceipts.receipts.tables import limits

_PLAIN = re.compile(r"-?[0-9]{1,20}(?:\.[0-9]{1,20})?")
_DECORATED = re.compile(
    r"(?P<sign>[-+]?)(?:(?:US\$|[$€£¥₹])\s*(?P<inner_sign>[-+]?))?"
    r"(?P<digits>[0-9.,](?:[0-9.,'\u2019\s]*[0-9.,])?)(?:[eE](?P<exponent>[-+]?[0-9]{1,9}))?"
    r"\s*(?P<suffix>[%$€£¥₹]?)"
)


def _spelling(mark: str, separators: str) -> re.Pattern[str]:
    # Digits come in groups of three, or in India of two before the last three.
    grouped = rf"[1-9][0-9]{{0,2}}(?P<gap>[{separators}'\u2019\s])(?:[0-9]{{2,3}}(?P=gap))*[0-9]{{3}}"
    return re.compile(rf"(?=.*[0-9])(?P<whole>[0-9]*|{grouped})(?:[{mark}](?P<fraction>[0-9]*))?")


_SPELLINGS = {".": _spelling(".", ","), ",": _spelling(",", ".")}
_NOT_A_NUMBER = "is not a finite number. Write one such as 0.5, or leave the cell empty"
_OUT_OF_RANGE = f"is out of range: a number may have {limits.MAX_NUMBER_DIGITS} digits on either side of its point"


def parse_number(value: Any, decimal: str | None, *, point_may_group: bool) -> Decimal | None:
    """None for a blank. The ValueError's message completes a sentence that starts with the value.

    `point_may_group` says that the file comes from a place where 1.234 can mean 1234.
    """
    if isinstance(value, str):
        if decimal != "," and not point_may_group and _PLAIN.fullmatch(value):
            return Decimal(value)
        if not value.strip():
            return None
        number = _from_text(value.strip(), decimal, point_may_group)
    elif value is None:
        return None
    elif type(value) in (int, float):
        # Through repr, so that 0.1 is one tenth and not the nearest binary fraction.
        number = Decimal(repr(value))
    else:
        raise ValueError(_NOT_A_NUMBER)
    if not number.is_finite():
        raise ValueError(_NOT_A_NUMBER)
    if abs(number.adjusted()) >= limits.MAX_NUMBER_DIGITS:
        raise ValueError(_OUT_OF_RANGE)
    return number


def _from_text(text: str, decimal: str | None, point_may_group: bool) -> Decimal:
    if len(text) > 2 * limits.MAX_NUMBER_DIGITS:
        raise ValueError(_NOT_A_NUMBER)
    parts = _DECORATED.fullmatch(text.replace("\N{MINUS SIGN}", "-"))
    if not parts or (parts["sign"] and parts["inner_sign"]):
        raise ValueError(_NOT_A_NUMBER)
    sign = parts["sign"] or parts["inner_sign"] or ""
    exponent = int(parts["exponent"] or 0) - (2 if parts["suffix"] == "%" else 0)

    readings = {}
    for mark, spelling in _SPELLINGS.items():
        # Nobody groups digits in scientific notation, so there a lone mark is the decimal one.
        if (match := spelling.fullmatch(parts["digits"])) and not (match["gap"] and parts["exponent"]):
            whole = match["whole"].replace(match["gap"] or " ", "")
            readings[mark] = Decimal(f"{sign}{whole or 0}.{match['fraction'] or ''}e{exponent}")
    if not readings:
        raise ValueError(_NOT_A_NUMBER)
    if decimal:
        if decimal not in readings:
            raise ValueError(f"does not fit --decimal '{decimal}'. Use one decimal mark throughout the file")
        return readings[decimal]
    if len(set(readings.values())) > 1 and (point_may_group or "," in parts["digits"]):
        raise ValueError(
            f"is ambiguous. Pass --decimal '.' to read it as {readings['.']}, or --decimal ',' for {readings[',']}"
        )
    return next(iter(readings.values()))
