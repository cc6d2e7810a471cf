"""Calling models: one request and reply for every provider, with prices, budgets, retries and resume."""

from evalreceipts.replay.models.access import Models
from evalreceipts.replay.models.caller import Caller
from evalreceipts.replay.models.chat import Call, Generation, Reply, Request, ToolCall, ToolSpec
from evalreceipts.replay.models.estimates import Estimate
from evalreceipts.replay.models.prices import Price

__all__ = ["Call", "Caller", "Estimate", "Generation", "Models", "Price", "Reply", "Request", "ToolCall", "ToolSpec"]
