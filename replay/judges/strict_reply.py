"""Read a model's reply strictly. Whatever is not exactly the object that was asked for is withheld, with its cause."""

from typing import TypeVar

import msgspec

from evalreceipts.receipts.bodies import ModelEvent
from evalreceipts.receipts.derive import TRUNCATING_REASONS
from evalreceipts.receipts.errors import BadInput
from evalreceipts.receipts.tables import parse_json
from evalreceipts.receipts.verdicts import Verdict
from evalreceipts.replay.judges.protocol import Reply, withheld

T = TypeVar("T", bound=msgspec.Struct)


def read_reply(reply: Reply, shape: type[T]) -> T | Verdict:
    """The reply as `shape`, which should forbid unknown fields, or else a withheld verdict that holds the reply."""
    call = next((event for event in reversed(reply) if isinstance(event, ModelEvent)), None)
    if call is None or call.error:
        return withheld("failed", call.error if call else "no call was made", reply)
    if call.refused:
        return withheld("refused", "the judge refused", reply)
    if call.finish_reason in TRUNCATING_REASONS:
        return withheld("truncated", "the reply was cut short; raise max_tokens", reply)
    try:
        return msgspec.convert(parse_json(unfenced(call.text or ""), "the reply"), shape)
    except (BadInput, msgspec.ValidationError, UnicodeError) as error:
        return withheld("malformed", str(error), reply)


def unfenced(text: str) -> str:
    """What is inside one Markdown fence that holds the whole text. Any other text comes back as it is."""
    opening, _, rest = text.strip().partition("\n")
    return rest.removesuffix("```") if opening.strip().lower() in ("```", "```json") and rest.endswith("```") else text
