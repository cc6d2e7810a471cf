"""promptfoo's columns as arms, and its tests as items and repeats."""

from collections import Counter
from typing import Any, NamedTuple

from evalreceipts.receipts.digests import digest_of
from evalreceipts.receipts.importers.loose import Json, at, count, mapping, name, text, without
from evalreceipts.receipts.importers.promptfoo_rows import provider_id
from evalreceipts.receipts.importers.run import UNKNOWN
from evalreceipts.receipts.plan import Arm
from evalreceipts.receipts.values import encode_value

Key = tuple[int, str, str]


class Column(NamedTuple):
    """`metrics` is what the file states about it, and `rows` is how many it holds."""

    arm: Arm
    template: Any
    metrics: Json
    rows: int


def key_of(row: Json) -> Key:
    """A test can bring its own provider, and stays in its column all the same."""
    if (place := count(row.get("promptIdx"))) is not None:
        return place, "", ""
    return -1, _provider_name(row), _label(row.get("prompt"))


class Columns:
    """Give it every row, and then ask for `found`. `heads` are the file's own descriptions of its columns, if any."""

    def __init__(self, heads: list[Json]) -> None:
        self._heads, self._held = heads, Counter[Key]()
        self._first: dict[Key, Json] = {}

    def add(self, row: Json) -> None:
        key = key_of(row)
        self._held[key] += 1
        if key not in self._first or (_brings_provider(self._first[key]) and not _brings_provider(row)):
            self._first[key] = row

    def found(self) -> dict[Key, Column]:
        used = {key: _label(self._head(key)) or _label(self._first[key].get("prompt")) for key in sorted(self._first)}
        labels = list(dict.fromkeys([*map(_label, self._heads), *used.values()]))
        columns, uses = {}, Counter[str]()
        for key, label in used.items():
            row, head = self._first[key], self._head(key)
            # Names are public, and a prompt's label is usually the prompt itself.
            called = _provider_name(row) + (f" / prompt {labels.index(label) + 1}" if len(labels) > 1 else "")
            uses[called] += 1
            called += f" ({uses[called]})" if uses[called] > 1 else ""
            arm = Arm(called, provider_id(row.get("provider")) or None)
            columns[key] = Column(arm, head.get("raw", label), mapping(head.get("metrics")), self._held[key])
        return dict(sorted(columns.items(), key=lambda pair: pair[1].arm.name))

    def _head(self, key: Key) -> Json:
        if 0 <= key[0] < len(self._heads):
            return self._heads[key[0]]
        return next((each for each in self._heads if (name(each.get("provider")), _label(each)) == key[1:]), {})


class Cells:
    """promptfoo numbers every repeat as a test of its own. Give the rows in that order."""

    def __init__(self, repeats: int) -> None:
        self._repeats, self._seen = repeats, Counter[object]()
        self._ids: dict[object, str] = {}

    def of(self, row: Json) -> tuple[str, int]:
        """Its item's ID, and its repeat."""
        place, repeat = count(row.get("testIdx")), count(row.get("repeatIndex"))
        test: object = text(row.get("repeatGroupId"))
        if not test or repeat is None:
            test, repeat = self._counted(row) if place is None or self._repeats > 1 else (place, 0)
        return self._ids.setdefault(test, str(len(self._ids) + 1)), repeat + 1

    def _counted(self, row: Json) -> tuple[object, int]:
        case = digest_of(encode_value(without(row.get("testCase"), "provider") or row.get("vars"), sort_keys=True))
        copy, repeat = divmod(self._seen[case, key_of(row)], self._repeats)
        self._seen[case, key_of(row)] += 1
        return (case, copy), repeat


def _brings_provider(row: Json) -> bool:
    return at(row, "testCase", "provider") is not None


def _label(prompt: Any) -> str:
    return text(at(prompt, "label") or at(prompt, "display") or at(prompt, "raw"))


def _provider_name(row: Json) -> str:
    return name(at(row, "provider", "label")) or provider_id(row.get("provider")) or UNKNOWN
