"""Bodies: the content of each record, bound by the digest in its row and open to redaction."""

from typing import Any, Literal

from evalreceipts.receipts.rows import Cost, HelpKind, Tokens
from evalreceipts.receipts.values import Record


class ItemBody(Record, frozen=True):
    input: Any = None
    target: Any = None
    metadata: dict[Any, Any] = {}
    # Only a sealed item has these: its row holds an opaque ID.
    salt: str = ""
    original_id: str = ""


class ModelEvent(Record, frozen=True, tag="model", kw_only=True):
    """One call to a model. `text` is the reply's text; `tokens` and `cost` are None where they are unknown."""

    model: str = ""
    served_model: str = ""
    route: str = ""
    seat: str = ""
    request: Any = None
    response: Any = None
    text: str | None = None
    finish_reason: str = ""
    refused: bool = False
    cached: bool = False
    error: str = ""
    latency_ms: float | None = None
    tokens: Tokens | None = None
    cost: Cost | None = None


class ToolEvent(Record, frozen=True, tag="tool", kw_only=True):
    """One call to a tool, with its result or its error."""

    name: str
    seat: str = ""
    arguments: Any = None
    result: Any = None
    error: str = ""
    duration_ms: float | None = None


class RetryEvent(Record, frozen=True, tag="retry", kw_only=True):
    reason: str = ""
    wait_ms: float | None = None


class RepairEvent(Record, frozen=True, tag="repair", kw_only=True):
    before: Any = None
    after: Any = None
    reason: str = ""


class FallbackEvent(Record, frozen=True, tag="fallback", kw_only=True):
    to: str = ""
    reason: str = ""


class HelpEvent(Record, frozen=True, tag="help", kw_only=True):
    who: str
    kind: HelpKind
    minutes: str | None = None
    note: str = ""


class SpendEvent(Record, frozen=True, tag="spend", kw_only=True):
    """A cost, or a count of tokens, that belongs to no recorded model call."""

    cost: Cost | None = None
    tokens: Tokens | None = None
    note: str = ""


class TripwireEvent(Record, frozen=True, tag="tripwire", kw_only=True):
    name: str
    detail: str = ""


class NoteEvent(Record, frozen=True, tag="note", kw_only=True):
    """Anything else that happened, such as a random draw, a clock reading or a move in a game."""

    name: str
    data: Any = None


Event = (
    ModelEvent
    | ToolEvent
    | RetryEvent
    | RepairEvent
    | FallbackEvent
    | HelpEvent
    | SpendEvent
    | TripwireEvent
    | NoteEvent
)


class Failure(Record, frozen=True):
    kind: Literal["error", "timeout", "refused"]
    message: str = ""


class AttemptBody(Record, frozen=True, kw_only=True):
    """`source` is an imported attempt's record in its harness's own terms."""

    output: Any = None
    failure: Failure | None = None
    events: list[Event] = []
    metadata: dict[Any, Any] = {}
    source: Any = None


class VerdictBody(Record, frozen=True, kw_only=True):
    reason: str = ""
    events: list[Event] = []
    metadata: dict[Any, Any] = {}
