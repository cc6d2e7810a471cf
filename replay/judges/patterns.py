"""Regular expressions that may be a stranger's. RE2 matches in time linear in the text, whatever the pattern."""

from functools import lru_cache
from typing import Any


@lru_cache(maxsize=64)
def compile_pattern(pattern: str, ignore_case: bool = False) -> Any:
    """It searches what `searchable` returns. Raises ValueError."""
    import re2

    options = re2.Options()
    options.case_sensitive, options.log_errors, options.max_mem = not ignore_case, False, 2 << 20
    try:
        return re2.compile(searchable(pattern), options)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error.args[0]
        raise ValueError(
            f"the pattern {pattern!r:.80} is not valid RE2, which has no look-around or back-references: {cause:.100}"
        ) from None


def searchable(text: str) -> bytes:
    return text.encode(errors="replace")
