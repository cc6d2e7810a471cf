"""Read a TOML file that a person wrote: a judge, a task, a contract or a list of prices."""

import difflib
import re
import tomllib
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from evalreceipts.receipts.errors import BadInput
from evalreceipts.receipts.tables import read_text

T = TypeVar("T")

_UNKNOWN_KEY = re.compile(r"Object contains unknown field `(.*?)`(?: - at `\$\.?(.*)`)?", re.DOTALL)
_CURLY_QUOTES = re.compile("=\\s*[\u201c\u201d\u2018\u2019\u201e]")


def read_settings(path: Path, shape: type[T]) -> T:
    """`shape` is a Struct that forbids unknown fields, so that a misspelt key is never passed over."""
    return convert_settings(read_toml(path), shape, str(path))


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise BadInput(f"{path} is nested too deeply") from None
    except ValueError as error:
        hint = '; it has curly quotes, and TOML needs straight ones (")' if _CURLY_QUOTES.search(text) else ""
        raise BadInput(f"{path} is not valid TOML: {error}{hint}") from None


def convert_settings(data: Any, shape: type[T], where: str) -> T:
    try:
        return msgspec.convert(data, shape)
    except msgspec.ValidationError as error:
        raise BadInput(f"{where}: {_in_plain_words(str(error), shape)}") from None


def _in_plain_words(message: str, shape: type) -> str:
    if unknown := _UNKNOWN_KEY.fullmatch(message):
        key, table = unknown.groups()
        if table:
            return f"unknown key `{key}` in `{table}`"
        known = getattr(shape, "__struct_encode_fields__", ())
        close = difflib.get_close_matches(key.lower(), known, n=1)
        return f"unknown key `{key}`; " + (
            f"did you mean `{close[0]}`?" if close else f"the keys are {', '.join(known)}"
        )
    return message.replace("Object missing required field", "missing key").replace("`$.", "`")
