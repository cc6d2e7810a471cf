"""Read a model's reply strictly. Whatever is not exactly the object that was asked for is withheld, with its cause."""

from typing import TypeVar

import msgspec

from evalreceipts.receipts.errors import BadInput
from evalreceipts.receipts.tables import parse_json
from evalreceipts.receipts.values import convert
from evalreceipts.receipts.verdicts import Verdict
from evalreceipts.replay.judges.protocol import Reply, withheld
from evalreceipts.replay.models.events import call_from

T = TypeVar("T", bound=msgspec.Struct)


def read_reply(reply: Reply, shape: type[T]) -> T | Verdict:
    """The reply as `shape`, which should forbid unknown fields, or else a withheld verdict that holds the reply."""
    call = call_from(reply)
    if call.reply is None:
        return withheld("failed", call.error, reply)
    if call.reply.refused:
        return withheld("refused", "the judge refused", reply)
    if call.reply.truncated:
        return withheld("truncated", "the reply was cut short; raise max_tokens", reply)
    if call.reply.tool_calls:
        return withheld("malformed", "the judge called a tool, and it has none", reply)
    try:
        return convert(parse_json(unfenced(call.reply.text), "the reply"), shape)
    except (BadInput, msgspec.ValidationError, UnicodeError) as error:
        return withheld("malformed", str(error), reply)


def unfenced(text: str) -> str:
    """What is inside one Markdown fence that holds the whole text. Any other text comes back as it is."""
    opening, _, rest = text.strip().partition("\n")
    return rest.removesuffix("```") if opening.strip().lower() in ("```", "```json") and rest.endswith("```") else text
