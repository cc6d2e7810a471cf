"""Name the usual slips in a TOML file, of which tomllib says only "Invalid value" or "Invalid statement"."""

import re

_PLACE = re.compile(r"\(at line (\d+), column (\d+)\)")
_INVISIBLE = re.compile("[\u00a0\u1680\u2000-\u200f\u202f\u205f\u2060\u3000\ufeff]")
_SINGLE_QUOTES = "write each backslash twice, or use 'single quotes'"

# What the line at fault looks like, and the advice. The first that fits is given.
_SLIPS = {
    r"^(```|~~~)": "remove the Markdown fence around it",
    "[=,[]\\s*[\u201c\u201d\u2018\u2019\u201e]": 'it has curly quotes, and TOML needs straight ones (")',
    r"^\{": "this looks like JSON; write one `key = value` a line",
    r"^(---|[\w-]+\s*:)": "this looks like YAML; write `key = value`",
    r"^(//|;)": "a comment starts with #",
    r"^\[[^\"']*[/:][^\"']*\]": 'put the name in quotes, as in ["openai/gpt-4o-mini"]',
    r"=\s*(True|False|TRUE|FALSE|[Yy]es|[Nn]o)\s*(#|$)": "write true or false, in lower case",
    r"=\s*(None|null)?\s*(#|$)": "give the key a value, or leave it out",
    r"=\s*-?([$\u20ac]\d|\.\d|\d+,\d|[\d.]+\s*%)": "write a number plainly, as in 1200 or 0.5",
    r"=\s*\[?\s*[A-Za-z_./]": "put text in quotes",
}


def explain_toml_error(text: str, message: str) -> str:
    if not (place := _PLACE.search(message)):
        return message
    line, column = text.split("\n")[int(place[1]) - 1], int(place[2])
    return f"{message}: {line.strip()!r:.80}" + (f"; {advice}" if (advice := _advice(line, column, message)) else "")


def swallowed_backslash(value: object) -> str | None:
    r"""In double quotes, the \b of a pattern and LaTeX's \boxed and \frac are read as control characters."""
    if isinstance(value, dict | list):
        return next(filter(None, map(swallowed_backslash, value.values() if isinstance(value, dict) else value)), None)
    if isinstance(value, str) and (found := re.search("[\b\f]", value)):
        escape = "\\b" if found[0] == "\b" else "\\f"
        around = value[max(0, found.start() - 20) :][:40].replace("\b", "\\b").replace("\f", "\\f")
        return f'in double quotes, the {escape} in "{around}" is a control character; {_SINGLE_QUOTES}'
    return None


def _advice(line: str, column: int, message: str) -> str | None:
    if found := _INVISIBLE.match(line, column - 1):
        return f"it has a no-break or invisible space (U+{ord(found[0]):04X}) there; type a plain one"
    if message.startswith(("Unescaped", "Invalid hex", "Escaped")):
        return _SINGLE_QUOTES
    if message.startswith(("Cannot overwrite", "Cannot declare")):
        return "this key or table is given twice"
    if message.startswith("Illegal character '\\n'"):
        return 'close the quotes, or put text of several lines between """ and """'
    return next((advice for pattern, advice in _SLIPS.items() if re.search(pattern, line.strip()[:200])), None)
