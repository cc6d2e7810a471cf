"""Whether a judge comes from its contestant's own model family. Names are all that there is to go by."""

import re
from typing import NamedTuple

from evalreceipts.receipts.plan import Plan

# The first that matches decides, so a model that is tuned from another's weights goes with its base.
_FAMILIES = {
    "llama": r"(?:code|tiny)?llama|vicuna|alpaca",
    "qwen": r"qwen|qwq|qvq",
    "claude": r"claude|opus|sonnet|haiku",
    "gpt": r"(?:chat)?gpt(?!-?(?:j|neo))|o[1-9](?![0-9a-z])|davinci|babbage|codex",
    "gemini": r"gemini|(?:code|med|pali)?gemma|palm",
    "mistral": r"(?:mi[sx]|minis|magis|codes|devs|pix)tral",
    "deepseek": r"deepseek",
    "grok": r"grok",
    "kimi": r"kimi|moonshot",
    "glm": r"(?:chat)?glm",
    "phi": r"phi(?![a-z])",
}


class Kinship(NamedTuple):
    judge: str
    round: int
    arm: str
    family: str


def family_of(model: str) -> str:
    """The route is passed over: `openai/llama-3` is a Llama. An unlisted model's family is its name's first word."""
    name = model.lower().rpartition("/")[2]
    for family, pattern in _FAMILIES.items():
        if re.search(rf"(?<![a-z0-9])(?:{pattern})", name):
            return family
    return word[0] if (word := re.match(r"[a-z]{3,}", name)) else name


def same_family(plan: Plan) -> list[Kinship]:
    families = {arm.name: {family_of(m) for m in (arm.model, *arm.seats.values()) if m} for arm in plan.arms}
    judges = [(judge, family_of(judge.model)) for judge in plan.judges if judge.model]
    return [
        Kinship(judge.name, judge.round, arm, family)
        for judge, family in judges
        for arm, own in families.items()
        if family in own
    ]
