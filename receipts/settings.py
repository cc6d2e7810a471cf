"""Read a TOML file that a person wrote: a judge, a task, a contract or a list of prices."""

import difflib
import re
import tomllib
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import msgspec.inspect

from evalreceipts.receipts.errors import BadInput
from evalreceipts.receipts.tables import read_text
from evalreceipts.receipts.toml_slips import explain_toml_error, swallowed_backslash

T = TypeVar("T")

_UNKNOWN_KEY = re.compile(r"Object contains unknown field `(.*?)`(?: - at `\$\.?(.*)`)?", re.DOTALL)
_WRONG_TYPE = re.compile(r"Expected `([^`]*)`, got `(\w+)` - at `\$\.?(.*)`", re.DOTALL)
_TYPES = {
    "str": "text",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "array": "a list",
    "object": "a table",
    "date": "a date",
}


def read_settings(path: Path, shape: type[T]) -> T:
    """`shape` is a Struct that forbids unknown fields, so that a misspelt key is never passed over."""
    return convert_settings(read_toml(path), shape, str(path))


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        keys = tomllib.loads(text)
        slip = swallowed_backslash(keys) if re.search(r"\\[bf]", text) else None
    except RecursionError:
        raise BadInput(f"{path} is nested too deeply") from None
    except ValueError as error:
        raise BadInput(f"{path} is not valid TOML: {explain_toml_error(text, str(error))}") from None
    if slip:
        raise BadInput(f"{path}: {slip}")
    return keys


def convert_settings(data: Any, shape: type[T], where: str) -> T:
    try:
        return msgspec.convert(data, shape)
    except msgspec.ValidationError as error:
        raise BadInput(f"{where}: {_in_plain_words(str(error), shape)}") from None
    except UnicodeError:
        raise BadInput(f"{where}: it holds text that is not valid Unicode") from None


def _in_plain_words(message: str, shape: type) -> str:
    if unknown := _UNKNOWN_KEY.fullmatch(message):
        return _unknown_key(unknown[1], unknown[2], shape)
    if wrong := _WRONG_TYPE.fullmatch(message):
        return _wrong_type(wrong[3], [name for name in wrong[1].split(" | ") if name != "null"], wrong[2])
    return message.replace("Object missing required field", "missing key").replace("`$.", "`")


def _unknown_key(key: str, table: str | None, shape: type) -> str:
    fields = _fields(msgspec.inspect.type_info(shape))
    said = f"unknown key `{key}`" + (f" in `{table}`" if table else "")
    if table and key in fields:
        return f"{said}; move it above the first [table], as it belongs to none"
    for name in table.split(".") if table else ():
        fields = _fields(fields.get(name))
    if close := difflib.get_close_matches(key.lower(), fields, n=1):
        return f"{said}; did you mean `{close[0]}`?"
    return f"{said}; the keys are {', '.join(fields)}" if fields else said


def _fields(kind: msgspec.inspect.Type | None) -> dict[str, msgspec.inspect.Type]:
    kinds = kind.types if isinstance(kind, msgspec.inspect.UnionType) else [kind]
    tables = (one for one in kinds if isinstance(one, msgspec.inspect.StructType))
    return {field.encode_name: field.type for table in tables for field in table.fields}


def _wrong_type(key: str, wanted: list[str], found: str) -> str:
    said = f"`{key}` must be {' or '.join(_TYPES.get(name, name) for name in wanted)}, not {_TYPES.get(found, found)}"
    if found == "str" and {"int", "float", "bool"}.intersection(wanted):
        return f"{said}; write it without quotes"
    if found in ("int", "float", "date") and "str" in wanted:
        return f"{said}; put it in quotes"
    return f"{said}; put it in [brackets]" if found == "str" and "array" in wanted else said
