"""The rows that lm-evaluation-harness logs for one document, as an item and an attempt."""

import re
from typing import Any

from evalreceipts.receipts.bodies import AttemptBody, Event, ModelEvent
from evalreceipts.receipts.credentials import scrub
from evalreceipts.receipts.errors import BadInput
from evalreceipts.receipts.importers.loose import Json, listing, mapping, number, parse, text, without
from evalreceipts.receipts.items import Item

_ONE_FIELD = re.compile(r"[^{}]*\{\{\s*(\w+)\s*\}\}[^{}]*")
_QUESTION_FIELDS = ("input", "question", "problem", "query", "prompt")


def item_of(item_id: str, row: Json, config: Json) -> Item:
    """The item is the document. The prompt adds a chat template and examples, which differ between runs."""
    doc, template = row.get("doc"), text(config.get("doc_to_text"))
    used = _ONE_FIELD.fullmatch(template)
    for field in (used[1] if used else template, *_QUESTION_FIELDS):
        if field in mapping(doc):
            return Item(item_id, mapping(doc)[field], row.get("target"), without(doc, field))
    return Item(item_id, doc or next((_prompt(request) for request in _requests(row)), None), row.get("target"))


def attempt_of(rows: dict[str, Json], model: str, source: Any) -> AttemptBody:
    """`rows` has one row for each filter. They share their requests and raw responses."""
    row = next(iter(rows.values()))
    requests, events, outputs = _requests(row), list[Event](), []
    for request, replies in zip(requests, [*listing(row.get("resps")), *[None] * len(requests)], strict=False):
        sent = _sent(request)
        for reply in replies if type(replies) is list else [replies]:
            said = reply if type(reply) is str else None
            events.append(ModelEvent(model=model, request=sent, response=None if said else reply, text=said))
        outputs.append(replies[0] if type(replies) is list and replies else replies)
    output = _chosen(requests, outputs, row) if len(outputs) > 1 else next(iter(outputs), None)
    filtered = {name: each["filtered_resps"] for name, each in rows.items() if "filtered_resps" in each}
    return AttemptBody(output=output, events=events, metadata={"filtered": filtered}, source=source)


def scrub_settings(row: Json) -> None:
    """In place, as the row itself is stored too."""
    for request in _requests(row):
        for settings in request[1:2]:
            if type(settings) is dict:
                settings |= scrub(settings)


def _requests(row: Json) -> list[list[Any]]:
    """Each request's arguments. Newer versions write both levels as mappings."""
    return [_members(request) or [request] for request in _members(row.get("arguments"))]


def _members(value: Any) -> list[Any]:
    return list(value.values()) if type(value) is dict else listing(value)


def _prompt(request: list[Any]) -> Any:
    prompt = request[0]
    # A chat model's messages are logged as JSON text inside a list of one.
    if type(prompt) is list and len(prompt) == 1 and type(prompt[0]) is str:
        try:
            return parse(prompt[0], "a prompt").value
        except BadInput:
            return prompt[0]
    return prompt


def _sent(request: list[Any]) -> Json:
    prompt, second = _prompt(request), request[1] if request[1:] else None
    if type(second) is dict:
        return second | {"messages" if type(prompt) is list else "prompt": prompt}
    return {"prompt": prompt} if second is None else {"prompt": prompt, "continuation": second}


def _chosen(requests: list[list[Any]], replies: list[Any], row: Json) -> Any:
    """The likeliest choice, spelt as the target is: by its text, or by its number."""
    likelihoods = [number(reply[0]) if type(reply) is list and reply else None for reply in replies]
    if None in likelihoods or any(len(request) < 2 for request in requests):
        return replies
    # With mutual information, the choices come a second time with no context.
    places = [place for place, request in enumerate(requests) if request[0] or not requests[0][0]]
    best = max(places, key=lambda place: likelihoods[place] or 0)
    choices = [text(request[1]).strip() for request in requests]
    spelt = text(row.get("target")).strip()
    numbered = spelt.isdecimal() and len(spelt) < 4 and int(spelt) < len(places)
    if numbered and spelt in choices and (right := number(row.get("acc"))) is not None:
        # Where the choices are numbers themselves, only the harness's mark shows which of the two the target is.
        numbered = (str(best) == spelt) == bool(right)
    return str(best) if numbered or len(set(choices)) == 1 else choices[best]
