"""What a row says of its body. Writing and replaying both call this, so a row cannot drift from its evidence."""

import re
from collections.abc import Iterable
from typing import Any, TypedDict

import msgspec

from evalreceipts.receipts.bodies import (
    AttemptBody,
    Event,
    FallbackEvent,
    HelpEvent,
    ModelEvent,
    RepairEvent,
    RetryEvent,
    SpendEvent,
    TripwireEvent,
)
from evalreceipts.receipts.rows import AttemptRow, Cost, Help, Status, Tokens

TRUNCATING_REASONS = frozenset(
    {"length", "max_tokens", "max_output_tokens", "model_length", "model_context_window_exceeded"}
)
# How the reason of a retry, or the error of a call, begins if the server may have done the work and charged for it.
PERHAPS_BILLED = ("timeout", "the connection broke", "not a model's reply")
_SPENDING = ModelEvent, SpendEvent


class Usage(TypedDict):
    costs: tuple[Cost, ...]
    retries: int
    tokens: Tokens | None
    tokens_partial: bool


def attempt_row(item: str, arm: str, repeat: int, body: AttemptBody, digest: str) -> AttemptRow:
    cached = truncated = fallback = refused = False
    repairs, helps, tripwires = 0, [], []
    for event in body.events:
        if isinstance(event, ModelEvent):
            cached = cached or bool(event.cached)
            truncated |= event.finish_reason in TRUNCATING_REASONS
            refused = event.refused
        elif isinstance(event, FallbackEvent):
            fallback = True
        elif isinstance(event, RepairEvent):
            repairs += 1
        elif isinstance(event, HelpEvent):
            helps.append(Help(event.kind, event.minutes))
        elif isinstance(event, TripwireEvent):
            tripwires.append(event.name)
    return AttemptRow(
        item=item,
        arm=arm,
        repeat=repeat,
        body=digest,
        status=_status(body, refused),
        cached=cached,
        truncated=truncated,
        fallback=fallback,
        repairs=repairs,
        help=tuple(helps),
        tripwires=tripwire_names(tripwires) if tripwires else (),
        **usage(body.events),
    )


def usage(events: list[Event], *, judging: bool = False) -> Usage:
    """Tokens, cost lines and retries. A try that may have been billed, and has no cost, adds an unknown line."""
    costs: list[Cost] = []
    tokens: Tokens | None = None
    retries, uncounted = 0, False
    for event in events:
        if isinstance(event, RetryEvent):
            retries += 1
            if event.reason.startswith(PERHAPS_BILLED):
                uncounted = True
                costs.append(Cost.of(None, "retry"))
        if not isinstance(event, _SPENDING):
            continue
        if event.tokens is not None:
            tokens = event.tokens if tokens is None else tokens + event.tokens
        if event.cost is not None:
            costs.append(event.cost)
        if (
            isinstance(event, ModelEvent)
            and not event.cached
            and (not event.error or event.error.startswith(PERHAPS_BILLED))
        ):
            uncounted |= event.tokens is None
            if event.cost is None:
                costs.append(Cost.of(None, seat=event.seat))
    if judging:
        costs = [
            cost if cost.kind == "human_review" else msgspec.structs.replace(cost, kind="judging") for cost in costs
        ]
    return {"costs": tuple(costs), "retries": retries, "tokens": tokens, "tokens_partial": uncounted}


def tripwire_names(names: Iterable[str]) -> tuple[str, ...]:
    """Rows hold no free text, so "Fabricated source" is stored as `fabricated_source`."""
    return tuple(sorted({re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")[:64] or "tripwire" for name in names}))


def _status(body: AttemptBody, last_call_refused: bool) -> Status:
    if body.failure is not None:
        return body.failure.kind
    if last_call_refused:
        return "refused"
    return "empty" if _is_blank(body.output) else "ok"


def _is_blank(output: Any) -> bool:
    return output is None or (isinstance(output, str) and (not output or output.isspace()))
