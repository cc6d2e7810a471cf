"""The result of one check. Nothing passes because there was nothing to check."""

from typing import Literal

import msgspec

CheckStatus = Literal["passed", "failed", "not_checked"]


class Check(msgspec.Struct, frozen=True):
    name: str
    status: CheckStatus
    detail: str


def passed(name: str, detail: str) -> Check:
    return Check(name, "passed", detail)


def failed(name: str, detail: str) -> Check:
    return Check(name, "failed", detail)


def not_checked(name: str, detail: str) -> Check:
    return Check(name, "not_checked", detail)


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"
