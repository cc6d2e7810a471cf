"""The checker `number`: the last number in the output against the target."""

import math
import re
from decimal import Decimal
from fractions import Fraction
from typing import Any, Literal

from evalreceipts.receipts import limits
from evalreceipts.receipts.verdicts import Verdict
from evalreceipts.replay.judges.checker import NO_TARGET, Check, accepted_answers
from evalreceipts.replay.judges.protocol import FAIL, PASS

_THROUGH_LAST_DIGIT = re.compile(r"(?s).*[0-9]")
_SIGNS = "-\u2212\u2013"
_CURRENCY = "$\u20ac\u00a3\u00a5\u20b9"
_SPACES = "\u00a0\u202f\u2009"
_PARTS = f"0123456789,./eE+{{}}\\{_SIGNS}{_CURRENCY}{_SPACES}"
_NUMBER = re.compile(
    # After a word, a digit or a bracket, a dash is a hyphen or a subtraction.
    rf"(?P<minus>(?<![\w)\]%{_SIGNS}])[{_SIGNS}]\\?[{_CURRENCY}]?)?"
    rf"(?P<digits>(?:[0-9]{{1,3}}(?:,[0-9]{{2}})*(?:[,{_SPACES}][0-9]{{3}})+(?![0-9])|[0-9]+)(?:\.[0-9]+)?"
    r"|(?<![\w.])\.[0-9]+)"
    r"(?:[eE](?P<exponent>[+-]?[0-9]{1,3})(?![0-9])|/(?P<divisor>[1-9][0-9]*)(?![.,]?[0-9]))?"
)
_LATEX_FRACTION = re.compile(r"\\[dt]?frac\{(-?[0-9]+)\}\{(?=[0-9]+$)")
_WITHOUT_GROUPING = str.maketrans("", "", "," + _SPACES)
_SWAP_MARKS = str.maketrans(",.", ".,")


class LastNumber(Check, frozen=True):
    name = "number"
    tolerance: float = 0.0
    relative_tolerance: float = 0.0
    decimal: Literal[".", ","] = "."

    def __post_init__(self) -> None:
        if not all(0 <= allowed < math.inf for allowed in (self.tolerance, self.relative_tolerance)):
            raise ValueError("a tolerance is a finite number, 0 or more")

    def __call__(self, output: str, target: Any) -> Verdict:
        if not (wanted := self._wanted(target)):
            return NO_TARGET
        found = last_number(output, self.decimal)
        if found in wanted:
            return PASS
        if found is None or not (self.tolerance or self.relative_tolerance):
            return FAIL
        absolute, relative = Fraction(repr(self.tolerance)), Fraction(repr(self.relative_tolerance))
        close = (abs(due - found) <= max(absolute, relative * abs(due)) for due in map(Fraction, wanted))
        return PASS if any(close) else FAIL

    def _wanted(self, target: Any) -> list[int | Fraction]:
        if type(target) is str and len(target) < 20 and target.isdecimal() and target.isascii():
            return [int(target)]
        wanted = []
        for answer in target if isinstance(target, list | tuple) else (target,):
            for text in (answer,) if type(answer) is str else accepted_answers([answer]):
                # A target that is stored as a number is spelt with a point, whatever the outputs use.
                if (number := last_number(text, self.decimal if text is answer else ".")) is not None:
                    wanted.append(number)
        return wanted


def last_number(text: str, decimal: str = ".") -> int | Fraction | None:
    """None if there is none, or if it is too long to be an answer. Only the end of the text is parsed."""
    if (through := _THROUGH_LAST_DIGIT.match(text)) is None:
        return None
    end = through.end()
    tail = text[max(0, end - limits.DECIMAL_CHARS) : end]
    before = tail.rstrip(_PARTS)
    if not before and end > len(tail):
        return None
    if (run := tail[len(before) :]).isdigit():
        return int(run)
    if "{" in run:
        tail = _LATEX_FRACTION.sub(r"\1/", tail.replace("{,}", ","))
        before = tail.rstrip(_PARTS)
    *_, last = _NUMBER.finditer(tail.translate(_SWAP_MARKS) if decimal == "," else tail, len(before))
    digits = Decimal(f"{last['digits'].translate(_WITHOUT_GROUPING)}e{last['exponent'] or 0}")
    number = Fraction(digits) / int(last["divisor"] or 1)
    return -number if last["minus"] else number
