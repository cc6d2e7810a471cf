"""Exact numbers. Money, minutes and scores are stored as decimal text, so that no sum depends on its order."""

import decimal
import re
from collections.abc import Iterable
from decimal import Decimal
from functools import lru_cache

from evalreceipts.receipts import limits
from evalreceipts.receipts.errors import BadInput

Number = Decimal | int | float | str

# Room for a sum of squares of the longest numbers. Rounding would be a wrong sum, so it raises.
EXACT = decimal.Context(prec=5 * limits.DECIMAL_CHARS, traps=[decimal.Inexact, decimal.InvalidOperation])

_SPELLING = re.compile(r"0|-?(?:[1-9][0-9]*(?:\.[0-9]*[1-9])?|0\.[0-9]*[1-9])")


def spell(number: Decimal | int) -> str:
    """The one spelling of a finite number: no exponent, no trailing zero, no negative zero."""
    return format(EXACT.normalize(number), "f") if number else "0"


def decimal_text(number: Number, what: str = "a number") -> str:
    """Spell a caller's number. A float means its shortest decimal form, so 0.1 is exactly one tenth."""
    try:
        exact = Decimal(str(number))
        if exact.is_finite() and abs(exact.adjusted()) < limits.DECIMAL_CHARS:
            text = spell(exact)
            if len(text) <= limits.DECIMAL_CHARS:
                return text
    except (decimal.DecimalException, ValueError):
        pass
    raise BadInput(f"{what} must be a finite number of at most {limits.DECIMAL_CHARS} digits, not {number!r:.60}")


@lru_cache(maxsize=4096)
def parse_decimal(text: str, longest: int = limits.DECIMAL_CHARS) -> Decimal:
    """Read a stored number, refusing every spelling but the one."""
    if len(text) > longest or not _SPELLING.fullmatch(text):
        raise BadInput(f"{text!r:.60} is not a decimal in its one spelling")
    return Decimal(text)


def exact_sum(numbers: Iterable[Decimal | int | str]) -> Decimal:
    total = Decimal(0)
    for number in numbers:
        total = EXACT.add(total, Decimal(number))
    return total


def money_text(amount: Decimal) -> str:
    """An exact amount with at least two decimal places, as people write money."""
    whole, _, cents = spell(amount).partition(".")
    return f"{whole}.{cents:0<2}"
