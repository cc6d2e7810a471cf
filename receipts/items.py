"""Items: the questions of an evaluation."""

from collections.abc import Mapping
from typing import Any

import msgspec

from evalreceipts.receipts import limits
from evalreceipts.receipts.bodies import ItemBody
from evalreceipts.receipts.digests import body_digest
from evalreceipts.receipts.errors import BadInput
from evalreceipts.receipts.rows import ItemRow
from evalreceipts.receipts.values import encode_value, is_text


class Item(msgspec.Struct, frozen=True):
    """`tags` are published even when the item is redacted."""

    id: str
    input: Any
    target: Any = None
    metadata: dict[Any, Any] = {}
    tags: dict[str, str] = {}
    # Only a sealed item has these.
    salt: str = ""
    original_id: str = ""


def as_item(given: Item | Mapping[str, Any]) -> Item:
    """Accept a mapping with `id` and `input`, too. Its other keys, bar `target` and `tags`, are metadata."""
    if isinstance(given, Item):
        return given if isinstance(given.id, str) else msgspec.structs.replace(given, id=str(given.id))
    if not isinstance(given, Mapping) or given.get("id") is None or "input" not in given:
        raise BadInput(f"an item is an Item, or a mapping with the keys id and input, not {given!r:.80}")
    rest = dict(given)
    id, input, target, tags = str(rest.pop("id")), rest.pop("input"), rest.pop("target", None), rest.pop("tags", {})
    if isinstance(rest.get("metadata"), Mapping):
        rest = {**rest.pop("metadata"), **rest}
    if not isinstance(tags, Mapping):
        raise BadInput(f"the tags of item {id!r} must map names to values, such as {{'split': 'test'}}")
    return Item(id, input, target, rest, dict(tags))


def item_record(item: Item) -> tuple[ItemRow, bytes]:
    """Keys are sorted and nothing is added, so two publishers of one item get one row."""
    content = ItemBody(item.input, item.target, item.metadata, item.salt, item.original_id)
    body = require_body_size(encode_value(content, sort_keys=True), item.id)
    tags = {require_name(name, "a tag's name"): require_name(str(value), "a tag") for name, value in item.tags.items()}
    return ItemRow(id=require_name(item.id, "an item's ID"), tags=tags or None, body=body_digest(body)), body


def item_from(row: ItemRow, body: ItemBody) -> Item:
    return Item(row.id, body.input, body.target, body.metadata, row.tags or {}, body.salt, body.original_id)


def require_name(name: str, what: str) -> str:
    if not isinstance(name, str) or not 0 < len(name) <= limits.NAME_CHARS or not is_text(name):
        raise BadInput(f"{what} must be text of 1 to {limits.NAME_CHARS:,} characters, not {name!r:.60}")
    return name


def require_body_size(body: bytes, item_id: str) -> bytes:
    if len(body) > limits.BODY_BYTES:
        raise BadInput(f"a record of item {item_id!r} passes the limit of {limits.BODY_BYTES // limits.MIB} MiB")
    return body
