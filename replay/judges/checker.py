"""What the built-in checkers share. A checker's options are the whole of its definition."""

import unicodedata
from collections.abc import Sequence
from typing import Any, ClassVar

import msgspec

from evalreceipts.receipts.values import as_text
from evalreceipts.receipts.verdicts import JudgeIdentity, Verdict
from evalreceipts.replay.judges.protocol import Case, Judge, Reply, withheld

# What a checker does is part of the format: a change in any verdict needs a new version, with the old one kept.
VERSION = 1
NO_TARGET = withheld("no_target")


class Check(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """`__post_init__` raises ValueError for options that cannot work."""

    name: ClassVar[str]

    def __call__(self, output: str, target: Any) -> Verdict:
        raise NotImplementedError


class Checker(Judge):
    portable = True

    def __init__(self, check: Check, name: str | None = None) -> None:
        self.check = check
        definition = {"checker": check.name, "version": VERSION, "options": msgspec.structs.asdict(check)}
        self.identity = JudgeIdentity(name or check.name, definition, verbatim=True)

    def verdicts(self, case: Case, replies: Sequence[Reply] = ()) -> Sequence[Verdict]:
        return (self.check(as_text(case.output), case.target),)


def accepted_answers(target: Any) -> list[str]:
    """A target that is a list accepts any of its members. A blank one is no target: every output includes it."""
    texts = map(as_text, target) if isinstance(target, list | tuple) else (as_text(target),)
    return [text for text in texts if text and not text.isspace()]


def comparable(text: str, ignore_case: bool) -> str:
    """The same for two texts that differ only in their line ends, or in how an accent is encoded."""
    if "\r" in text:
        text = text.replace("\r\n", "\n")
    return unicodedata.normalize("NFC", text.casefold() if ignore_case else text)
