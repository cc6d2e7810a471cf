"""RFC 8785 canonical JSON, the spelling of manifests and statements."""

import math
from decimal import Decimal
from typing import Any

import msgspec

from evalreceipts.receipts import limits
from evalreceipts.receipts.errors import BadInput

SAFE_INTEGER = 2**53 - 1


def canonical_json(value: Any) -> bytes:
    try:
        return msgspec.json.encode(_normalise(value, limits.NESTING))
    except UnicodeError:
        raise BadInput("a name or label holds a lone surrogate, which is not text") from None


def parse_stored_json(data: bytes, what: str) -> Any:
    try:
        return msgspec.json.decode(data)
    except RecursionError:
        raise BadInput(f"{what} is nested more than {limits.NESTING} levels deep") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise BadInput(f"{what} is not JSON: {error}") from None


def _normalise(value: Any, depth: int) -> Any:
    """Mend the two ways in which msgspec's output differs from RFC 8785: key order and numbers."""
    if isinstance(value, str | bool) or value is None:
        return value
    if isinstance(value, int) and abs(value) <= SAFE_INTEGER:
        return value
    if isinstance(value, int | float):
        return msgspec.Raw(_number(value))
    if depth == 0:
        raise BadInput(f"a value is nested more than {limits.NESTING} levels deep")
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        keys = sorted(value, key=lambda key: key.encode("utf-16-be"))
        return {key: _normalise(value[key], depth - 1) for key in keys}
    if isinstance(value, list | tuple):
        return [_normalise(element, depth - 1) for element in value]
    raise BadInput(f"a manifest holds only JSON values with text keys, not {value!r:.60}")


def _number(value: int | float) -> str:
    """ECMAScript's spelling of a double. A large integer passes only if it is such a spelling, read back."""
    if isinstance(value, int):
        if abs(value) >= 10**21 or _number(float(value)) != str(value):
            raise BadInput("an integer past 2^53 has no exact form in a manifest; store it as text")
        return str(value)
    if not math.isfinite(value):
        raise BadInput(f"{value} has no form in a manifest; store it as text")
    if value == 0:
        return "0"
    shortest = Decimal(repr(value)).normalize()
    return format(shortest, "f" if -7 < shortest.adjusted() < 21 else "e")
