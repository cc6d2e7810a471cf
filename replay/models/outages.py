"""When a failed try is worth repeating, and when failures mean that the whole work should stop."""

import random
import threading
from collections import Counter
from collections.abc import Callable

from evalreceipts.replay.models.access import Models
from evalreceipts.replay.models.endpoint import Answer, Endpoint

_LONGEST_WAIT = 120.0
_FIRST_WAIT = 0.5
_WORTH_RETRYING = ("unreachable", "broken", "timeout", "garbled", "busy")
_OVERRIDE = "--max-failures 0 records them all"


def pause(answer: Answer, tries: int) -> float:
    backoff = _FIRST_WAIT * 2.0 ** min(tries - 1, 6) * random.uniform(0.75, 1)
    return backoff if answer.wait is None else answer.wait


class Outages:
    """`has_answered` says whether a model has ever answered in this work, resumes included. Threads may share it."""

    def __init__(self, models: Models, has_answered: Callable[[str], bool]) -> None:
        self._retries, self._most = models.retries, models.max_failures
        self._has_answered = has_answered
        self._in_a_row: Counter[str] = Counter()
        # For each model that was called in this sitting: its last error, or "" once any call has succeeded.
        self._dead: dict[str, str] = {}
        self._lock = threading.Lock()

    def is_worth_retrying(self, model: str, answer: Answer, retries: int) -> bool:
        if answer.fault not in _WORTH_RETRYING or retries >= self._retries or (answer.wait or 0) > _LONGEST_WAIT:
            return False
        # A server that has never been there is most likely at another address.
        return not (answer.fault == "unreachable" and retries and not self._has_answered(model))

    def note(self, model: str, endpoint: Endpoint, answer: Answer) -> str:
        """Takes a call's last try. Returns why the work should stop, if it should."""
        if not answer.fault:
            with self._lock:
                self._in_a_row[model], self._dead[model] = 0, ""
            return ""
        # Once a model has answered, a request that it turns down is that request's own fault.
        if answer.fault in ("rejected", "forbidden") and self._has_answered(model):
            return ""
        where, error = f"{model} at {endpoint.route}", answer.error
        with self._lock:
            failures = self._in_a_row[model] = self._in_a_row[model] + 1
            if self._dead.get(model) != "":
                self._dead[model] = f"every call to {where} failed ({error})"
        if answer.fault in ("denied", "forbidden"):
            return (
                f"{where} answered {error.rstrip('.')}. Check the key in {endpoint.key_variable}, the URL and the name"
            )
        if answer.fault == "unreachable":
            return f"{where} cannot be reached ({error})"
        if answer.fault == "busy" and (answer.wait or 0) > _LONGEST_WAIT:
            return f"{where} asks for a wait of {answer.wait:,.0f} s ({error})"
        if 0 < self._most <= failures:
            return f"{failures} calls in a row to {where} failed ({error}); {_OVERRIDE}"
        return ""

    def at_the_end(self) -> str:
        """Why nothing should be signed, where the work was too small for its failures in a row to stop it."""
        return next((f"{why}; {_OVERRIDE}" for why in self._dead.values() if why and self._most), "")
