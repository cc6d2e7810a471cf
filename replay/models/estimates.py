"""What calls are likely to cost, before any is made."""

from collections.abc import Callable
from decimal import Decimal
from typing import Any

import msgspec

from evalreceipts.receipts.decimals import EXACT, exact_sum, money_text
from evalreceipts.receipts.rows import Tokens
from evalreceipts.replay.models.chat import Request
from evalreceipts.replay.models.names import is_fixture
from evalreceipts.replay.models.prices import Price
from evalreceipts.replay.models.wire import encode_request, wire_request

CONTINGENCY = Decimal("1.25")
# Assumed of a reply that has no `max_tokens`.
USUAL_OUTPUT = 1024
# English prose has about four; code and numbers have fewer.
_BYTES_PER_TOKEN = 3


def estimated_tokens(body: dict[str, Any], encoded: bytes) -> Tokens:
    """The prompt by its size, and the reply at its limit."""
    limit = body.get("max_completion_tokens") or body.get("max_tokens")
    output = limit if type(limit) is int and limit > 0 else USUAL_OUTPUT
    return Tokens(fresh=len(encoded) // _BYTES_PER_TOKEN + 1, output=output)


class ModelEstimate(msgspec.Struct):
    model: str
    price: Price | None
    calls: int = 0
    tokens: Tokens = Tokens()
    cost: Decimal | None = None


class Estimate:
    """Get one from `Models.estimate()`, and `add` each planned request. `note` says what it leaves out."""

    def __init__(self, price_of: Callable[[str], Price | None]) -> None:
        self.models: dict[str, ModelEstimate] = {}
        self.note = ""
        self._price_of = price_of

    def add(self, model: str, request: Request, times: int = 1) -> Decimal | None:
        """Returns the estimate for one such call."""
        body = wire_request(model, request)
        tokens = estimated_tokens(body, encode_request(body))
        line = self.models.get(model) or self.models.setdefault(model, ModelEstimate(model, self._price_of(model)))
        line.calls += times
        line.tokens += Tokens(fresh=tokens.fresh * times, output=tokens.output * times)
        if line.price is None:
            return None
        cost = line.price.of(tokens)
        line.cost = EXACT.fma(cost, times, line.cost or 0)
        return cost

    @property
    def calls(self) -> int:
        return sum(line.calls for line in self.models.values())

    @property
    def paid_calls(self) -> int:
        """Every call but a fixture's: a model with no price is not known to be free."""
        return sum(line.calls for line in self.models.values() if not is_fixture(line.model))

    @property
    def cost(self) -> Decimal | None:
        costs = [line.cost for line in self.models.values() if line.cost is not None]
        return exact_sum(costs) if len(costs) == len(self.models) else None

    @property
    def with_contingency(self) -> Decimal | None:
        return None if self.cost is None else EXACT.multiply(self.cost, CONTINGENCY)

    def as_json(self) -> dict[str, Any]:
        lines = self.models.values()
        return {
            "calls": self.calls,
            "tokens": _tokens(sum((line.tokens for line in lines), Tokens())),
            "cost": {"total": _money(self.cost), "with_contingency": _money(self.with_contingency), "currency": "USD"},
            "models": [
                {"model": x.model, "calls": x.calls, "tokens": _tokens(x.tokens), "cost": _money(x.cost)} for x in lines
            ],
            "note": self.note,
        }


def _tokens(tokens: Tokens) -> dict[str, int]:
    return {"input": tokens.fresh, "output": tokens.output, "total": tokens.total}


def _money(amount: Decimal | None) -> str | None:
    return None if amount is None else money_text(amount)
