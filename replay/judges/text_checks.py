"""The checkers `exact`, `includes`, `choice` and `regex`."""

import re
import string
from functools import lru_cache
from typing import Any

from evalreceipts.receipts.verdicts import Verdict
from evalreceipts.replay.judges.checker import NO_TARGET, Check, accepted_answers, comparable
from evalreceipts.replay.judges.patterns import compile_pattern, searchable
from evalreceipts.replay.judges.protocol import FAIL, PASS, withheld


class Exact(Check, frozen=True):
    name = "exact"
    ignore_case: bool = False
    strip: bool = True

    def __call__(self, output: str, target: Any) -> Verdict:
        if not (answers := accepted_answers(target)):
            return NO_TARGET
        return PASS if self._plain(output) in map(self._plain, answers) else FAIL

    def _plain(self, text: str) -> str:
        return comparable(text.strip() if self.strip else text, self.ignore_case)


class Includes(Check, frozen=True):
    name = "includes"
    ignore_case: bool = True

    def __call__(self, output: str, target: Any) -> Verdict:
        if not (answers := accepted_answers(target)):
            return NO_TARGET
        text = comparable(output, self.ignore_case)
        return PASS if any(comparable(answer.strip(), self.ignore_case) in text for answer in answers) else FAIL


_WRAPPING = string.whitespace + "()[]{}*_`'\"$.:!"


class Choice(Check, frozen=True):
    name = "choice"
    choices: str = "ABCDEFGHIJ"

    def __post_init__(self) -> None:
        if not re.fullmatch("[A-Z0-9]{2,36}", self.choices):
            raise ValueError('`choices` is two or more capital letters or digits, such as "ABCD"')

    def __call__(self, output: str, target: Any) -> Verdict:
        if not (letters := set(map(self._alone, accepted_answers(target))) - {None}):
            return NO_TARGET
        return PASS if self._chosen(output) in letters else FAIL

    def _alone(self, text: str) -> str | None:
        letter = text.strip(_WRAPPING).upper()
        return letter if len(letter) == 1 and letter in self.choices else None

    def _chosen(self, output: str) -> str | None:
        """The first rule that finds anything decides. An output that hedges between letters chooses none."""
        if letter := self._alone(output):
            return letter
        declared, *others = _choice_patterns(self.choices)
        if found := declared.findall(output):
            letter, second = found[-1]
            return None if second else letter.upper()
        for pattern in others:
            if letters := set(pattern.findall(output)):
                return letters.pop() if len(letters) == 1 else None
        return None


@lru_cache(maxsize=16)
def _choice_patterns(choices: str) -> list[re.Pattern[str]]:
    capital = f"[{choices}]"
    # "A" and "I" before a word are English, unless that word shows them to be a choice.
    letter = rf"(?![AI] (?!(?:is|or|and|because|since)\b)[a-z]){capital}(?![\w'\u2019-]|\.\w)"
    small = rf"[{choices.lower()}](?=\)|[.*]{{0,3}} {{0,3}}(?:\n|$))"
    gap = r"[\s:=*_`'\"$(\[{-]{0,12}"
    lead = rf"(?i:\banswer{gap}(?:(?:is|would be){gap})?(?:(?:option|choice){gap})?|\\boxed\{{(?:\\text\{{)?\(?)"
    hedge = rf"[)*]{{0,3}}(?: or | and |, ?|/)[(*]{{0,3}}{letter}"
    patterns = (
        rf"{lead}(?<!\w)({letter}|{small})({hedge})?",
        rf"(?m)^[ *(]{{0,4}}({capital})[.):](?!\w)",
        rf"\(({capital})\)",
        rf"(?<![\w.'\u2019-])({letter})",
    )
    return [re.compile(pattern) for pattern in patterns]


class Regex(Check, frozen=True):
    """With no `pattern`, each item's target is its pattern."""

    name = "regex"
    pattern: str | None = None
    ignore_case: bool = False
    whole: bool = False
    forbid: bool = False

    def __post_init__(self) -> None:
        if self.pattern == "":
            raise ValueError("`pattern` is empty, and would match every output")
        if self.pattern is not None:
            compile_pattern(self.pattern, self.ignore_case)

    def __call__(self, output: str, target: Any) -> Verdict:
        answers = accepted_answers(target)
        if not (patterns := answers if self.pattern is None else [self.pattern]):
            return NO_TARGET
        try:
            compiled = [compile_pattern(pattern, self.ignore_case) for pattern in patterns]
        except ValueError as error:
            return withheld("no_target", str(error))
        text = searchable(output.strip() if self.whole else output)
        matches = (pattern.fullmatch(text) if self.whole else pattern.search(text) for pattern in compiled)
        match = next(filter(None, matches), None)
        if self.forbid:
            return FAIL if match else PASS
        if self.pattern is not None and compiled[0].groups:
            captured = (match and next((group for group in match.groups() if group is not None), None)) or b""
            return Exact(self.ignore_case)(captured.decode(errors="replace"), target)
        return PASS if match else FAIL
