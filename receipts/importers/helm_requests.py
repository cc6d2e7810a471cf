"""HELM's requests on one instance as an item and an attempt."""

from typing import Any

from evalreceipts.receipts.bodies import AttemptBody, Event, Failure, ModelEvent, SpendEvent
from evalreceipts.receipts.importers.loose import (
    Json,
    at,
    listing,
    mapping,
    mappings,
    milliseconds,
    name,
    picked,
    scrub_error,
    text,
    without,
)
from evalreceipts.receipts.importers.spend import split_tokens
from evalreceipts.receipts.items import Item


def variant_of(perturbation: Any) -> str:
    """A perturbation's name and settings."""
    settings = without(perturbation, "name", "robustness", "fairness", "computed_on")
    spelt = ",".join(f"{key}={text(value)}" for key, value in sorted(settings.items()) if value is not None)
    return name(text(at(perturbation, "name")) + (f"({spelt})" if spelt else ""))


def slice_of(about: Json) -> str:
    """HELM takes each mean over the instances that share a split, a sub-split and a perturbation."""
    parts = name(about.get("split")), name(about.get("sub_split")), variant_of(about.get("perturbation"))
    return "/".join(filter(None, parts))


def item_of(item_id: str, state: Json) -> Item:
    instance = mapping(state.get("instance"))
    references = mappings(instance.get("references"))
    right = [at(each, "output", "text") for each in references if "correct" in listing(each.get("tags"))]
    # Where the choices were lettered, the model answers with a letter.
    right = [letter for letter, choice in mapping(state.get("output_mapping")).items() if choice in right] or right
    given, group = instance.get("input"), slice_of(instance)
    return Item(
        item_id,
        given["text"] if type(given) is dict and picked(given, *given).keys() == {"text"} else given,
        right[0] if len(right) == 1 else right or None,
        picked(instance, "references", "extra_data"),
        {"split": group} if group else {},
    )


def attempt_of(states: list[Json], notes: Json, source: Any) -> AttemptBody:
    """There is one request, or one for each choice. `notes` holds the instance's stats that are not scores."""
    for state in states:
        scrub_error(state.get("result"))
    tokens = split_tokens(None, notes.get("num_prompt_tokens"), notes.get("num_completion_tokens"))
    calls = [_call(state, tokens if len(states) == 1 else None) for state in states]
    events: list[Event] = list(calls)
    if tokens and len(states) > 1:
        events.append(SpendEvent(tokens=tokens, note="HELM counts the tokens of only one of these requests"))
    error = next((call.error for call in calls if call.error), "")
    return AttemptBody(
        output=calls[0].text if len(calls) == 1 else [call.text for call in calls],
        failure=Failure("error", error) if error else None,
        events=events,
        metadata=notes | picked(states[0], "annotations"),
        source=source,
    )


def _call(state: Json, tokens: Any) -> ModelEvent:
    result = mapping(state.get("result"))
    first = next(iter(mappings(result.get("completions"))), {})
    failed = result.get("success") is False or not result
    return ModelEvent(
        model=text(at(state, "request", "model")),
        request=state.get("request"),
        response=result or None,
        text=text(first["text"]) if "text" in first else None,
        finish_reason=text(at(first, "finish_reason", "reason")),
        cached=result.get("cached") is True,
        error=(text(result.get("error")) or "the request has no result") if failed else "",
        latency_ms=milliseconds(result.get("request_time")),
        tokens=tokens,
    )
