"""A call as the events that a receipt stores, and back."""

from typing import Any

from evalreceipts.receipts.bodies import Event, ModelEvent
from evalreceipts.replay.models.chat import Call, Reply
from evalreceipts.replay.models.prices import Price, cost_of
from evalreceipts.replay.models.replies import read_reply


def model_event(
    model: str, request: Any, response: Any, reply: Reply | None, price: Price | None, route: str = "", seat: str = ""
) -> ModelEvent:
    """Every field that follows from the raw response and the price. A replay builds it again and compares."""
    if reply is None:
        return ModelEvent(model=model, route=route, seat=seat, request=request, response=response)
    return ModelEvent(
        model=model,
        served_model=reply.served_model,
        route=f"{route} via {reply.served_by}" if reply.served_by else route,
        seat=seat,
        request=request,
        response=response,
        text=reply.text,
        finish_reason=reply.finish_reason,
        refused=reply.refused,
        tokens=reply.tokens,
        cost=cost_of(model, reply, price, seat),
    )


def call_from(events: list[Event]) -> Call:
    """The call that ends these events, read again from its raw response."""
    last = next((event for event in reversed(events) if isinstance(event, ModelEvent)), None)
    if last is None:
        return Call(None, events, "no call is recorded")
    reply = None if last.error else read_reply(last.response)
    return Call(reply, events, "" if reply else last.error or "the stored response is not a model's reply")
