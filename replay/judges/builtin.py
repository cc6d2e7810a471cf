"""The built-in checkers by name, and the judges that can be rebuilt from a receipt without running its code."""

from typing import Any, Literal

import msgspec

from evalreceipts.receipts.errors import BadInput
from evalreceipts.receipts.plan import JudgeEntry
from evalreceipts.receipts.settings import convert_settings
from evalreceipts.receipts.values import convert
from evalreceipts.replay.judges.checker import Check, Checker
from evalreceipts.replay.judges.model_judge import ModelDefinition, ModelJudge
from evalreceipts.replay.judges.number_check import LastNumber
from evalreceipts.replay.judges.protocol import Judge
from evalreceipts.replay.judges.schema_check import JsonSchema
from evalreceipts.replay.judges.text_checks import Choice, Exact, Includes, Regex

CHECKS: dict[str, type[Check]] = {
    check.name: check for check in (Exact, Includes, LastNumber, Choice, Regex, JsonSchema)
}


class _CheckerDefinition(msgspec.Struct, forbid_unknown_fields=True):
    checker: str
    options: dict[str, Any]
    version: Literal[1]


def checker(kind: str, name: str | None = None, /, **options: Any) -> Checker:
    """A built-in checker of this kind, with its options."""
    if not isinstance(kind, str) or kind not in CHECKS:
        raise BadInput(f"there is no checker {kind!r:.60}; the checkers are {', '.join(CHECKS)}")
    return Checker(convert_settings(options, CHECKS[kind], f"the checker {kind}"), name)


def rebuild_judge(entry: JudgeEntry, definition: Any) -> Judge | None:
    """A checker or model judge with exactly the entry's digest, or None. The definition may be a stranger's."""
    judge: Judge
    try:
        if entry.kind == "model":
            judge = ModelJudge(entry.name, convert(definition, ModelDefinition))
        else:
            stored = convert(definition, _CheckerDefinition)
            judge = checker(stored.checker, entry.name, **stored.options)
        return judge if judge.identity.digest == entry.digest else None
    except (BadInput, msgspec.ValidationError, UnicodeError):
        return None
