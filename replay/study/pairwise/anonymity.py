"""Take out of an answer whatever says which model wrote it. A style cannot be taken out."""

import re
from collections.abc import Iterable
from functools import lru_cache

REMOVED = "[name removed]"

_VERSION = r"(?:[- ](?:\d[\w.]{0,12}(?<!\.)|opus|sonnet|haiku|pro|flash|mini|turbo)){0,4}"
_MODELS = "chatgpt|gpt|claude|gemini|gemma|bard|llama|mistral|mixtral|qwen|deepseek|grok|phi|kimi|glm|smollm|copilot"
_MAKERS = "openai|anthropic|google deepmind|google|deepmind|meta ai|meta|mistral ai|alibaba cloud|alibaba|deepseek|xai"
# Only where an answer speaks of itself: one about Claude Monet, or about Google, must stay as it is.
_SELF_REFERENCES = re.compile(
    rf"\b(I am|I['\u2019]m|as|this is|my name is) (?:{_MODELS}){_VERSION}(?=[,.;:!]| an? | from | by | here|$)"
    rf"|\b((?:model|assistant|AI|I was|I am) (?:made|built|created|developed|trained) by) (?:{_MAKERS})\b",
    re.IGNORECASE | re.MULTILINE,
)


def anonymous(answer: str, names: Iterable[str], task: str = "") -> str:
    """`names` are the contestants' arms and models. One that the task itself uses is its subject, and stays."""
    for name, pattern in _patterns(tuple(names)):
        if name not in task.lower():
            answer = pattern.sub(REMOVED, answer)
    return _SELF_REFERENCES.sub(lambda found: f"{found[1] or found[2]} {REMOVED}", answer)


@lru_cache(maxsize=64)
def _patterns(names: tuple[str, ...]) -> list[tuple[str, re.Pattern[str]]]:
    forms = {form.lower() for name in names for form in (name, name.rpartition("/")[2])}
    # An arm called "baseline" or "1.5" is also an ordinary word or number.
    telling = [form for form in forms if len(form) > 3 and not form.isalpha() and re.search(r"[^\W\d]", form)]
    telling.sort(key=lambda form: (-len(form), form))
    return [(form, re.compile(rf"(?<!\w){re.escape(form)}(?!\w)", re.IGNORECASE)) for form in telling]
