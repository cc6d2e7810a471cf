"""Tokens and costs as harnesses count them."""

from typing import Any

from evalreceipts.receipts.importers.loose import count, number
from evalreceipts.receipts.rows import Cost, Tokens


def split_tokens(
    total: Any, prompt: Any, completion: Any, *, cached: Any = None, written: Any = None, reasoning: Any = None
) -> Tokens | None:
    """Providers differ on whether the prompt's count holds the cache's, and the completion's the reasoning.

    The stated total decides, and the buckets always add up to it. `written` is tokens written to the prompt cache.
    """
    total, prompt, completion = count(total), count(prompt), count(completion)
    if total is None and prompt is None and completion is None:
        return None
    prompt, completion = prompt or 0, completion or 0
    cached, written, reasoning = count(cached) or 0, count(written) or 0, count(reasoning) or 0
    total = total or prompt + completion
    for fresh in (prompt + written, prompt - cached, prompt - cached + written):
        for output in (completion - reasoning, completion):
            if fresh >= 0 and output >= 0 and cached + fresh + output + reasoning == total:
                return Tokens(cached, fresh, output, reasoning)
    if prompt + completion <= total:
        return Tokens(fresh=prompt, output=completion, unsplit=total - prompt - completion)
    return Tokens(unsplit=total)


def harness_cost(amount: Any) -> Cost | None:
    """A harness works its costs out from a price list. It has not seen a bill."""
    found = number(amount)
    return None if found is None or found < 0 else Cost.of(found, "api", "calculated")
