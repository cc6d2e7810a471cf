"""JSON as Python writes it (NaN, lone surrogates, long integers), less what two readers could take two ways."""

import json
import re
import sys
from typing import Any

from evalreceipts.receipts.errors import BadInput
from evalreceipts.receipts.tables import limits
from evalreceipts.receipts.tables.rows import shown
from evalreceipts.receipts.tables.text import BOM

_TOKEN = re.compile(r'(?P<string>"(?:[^"\\]++|\\.)*+")(?P<colon>\s*:)?|[\[\]{}]|[0-9][0-9.eE+-]*')


def parse_json(text: str, where: str) -> Any:
    """Parse a document, refusing duplicate keys and deep nesting. `where` names it in messages."""
    return parse_from_line(text, where, 1)


def parse_from_line(text: str, where: str, first_line: int) -> Any:
    text = text.removeprefix(BOM)
    try:
        value = _decode(text)
        # Counting brackets is far cheaper than walking the value, and clears nearly every record.
        limit = limits.MAX_JSON_DEPTH
        if len(text) <= limit or text.count("[") + text.count("{") <= limit or not _nests_deeper(value, limit):
            return value
    except json.JSONDecodeError as error:
        position, cause = _describe_syntax_error(error)
    except (ValueError, RecursionError):
        position, cause = _find_refused_token(text)
    else:
        position, cause = _find_refused_token(text)
    line = first_line + text.count("\n", 0, position)
    column = position - text.rfind("\n", 0, position)
    raise BadInput(f"{where}, line {line}: {cause} (column {column})")


def _object_without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) != len(pairs):
        raise ValueError("duplicate key")
    return members


_decode = json.JSONDecoder(object_pairs_hook=_object_without_duplicates).decode


def _nests_deeper(value: Any, limit: int) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(limit):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
    return bool(level)


def _describe_syntax_error(error: json.JSONDecodeError) -> tuple[int, str]:
    end = len(error.doc.rstrip())
    if error.pos >= end or error.msg.startswith("Unterminated"):
        return min(error.pos, end), "not valid JSON: it ends too early, as if cut short"
    found = error.doc[error.pos : error.pos + 20]
    if found.startswith("```"):
        return error.pos, "not valid JSON: delete the Markdown fence (```)"
    if found.startswith(("//", "/*", "#")):
        return error.pos, "not valid JSON: delete the comment"
    if "trailing comma" in error.msg or (found[0] in "]}" and error.doc[: error.pos].rstrip().endswith(",")):
        return error.pos, "not valid JSON: delete the comma before the closing bracket"
    cause = error.msg.removesuffix(" at")
    return error.pos, f"not valid JSON: {cause[0].lower()}{cause[1:]} at {shown(found)}"


def _find_refused_token(text: str) -> tuple[int, str]:
    """The json module gives no position for these faults, so find it on the way to refusing the text."""
    open_containers: list[set[str]] = []
    for token in _TOKEN.finditer(text):
        if token["colon"] and open_containers:
            key = json.loads(token["string"])
            if key in open_containers[-1]:
                return token.start(), f"duplicate key {shown(key)}; keep one of the two"
            open_containers[-1].add(key)
        elif token[0] in ("[", "{"):
            open_containers.append(set())
            if len(open_containers) > limits.MAX_JSON_DEPTH:
                return token.start(), f"JSON nested more than {limits.MAX_JSON_DEPTH} levels deep"
        elif token[0] in ("]", "}"):
            del open_containers[-1:]
        elif token[0].isdigit() and len(token[0]) > sys.get_int_max_str_digits() > 0:
            return token.start(), f"an integer of more than {sys.get_int_max_str_digits()} digits; put it in quotes"
    return 0, "JSON nested too deeply"
