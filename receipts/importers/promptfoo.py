"""A promptfoo results file. Version 2 is flat, and version 3 nests under `results`."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from evalreceipts.receipts.errors import BadInput
from evalreceipts.receipts.importers import promptfoo_rows as rows
from evalreceipts.receipts.importers.loose import (
    Json,
    at,
    count,
    decimal,
    mapping,
    mappings,
    name,
    number,
    picked,
    read_document,
    text,
    without,
)
from evalreceipts.receipts.importers.run import UNKNOWN, Findings, Marks, Run, Sink, is_mock
from evalreceipts.receipts.manifest import Stated, Task
from evalreceipts.receipts.plan import Arm
from evalreceipts.receipts.values import encode_value
from evalreceipts.receipts.verdicts import JudgeIdentity, Verdict

_TALLIES = ("testPassCount", "testFailCount", "testErrorCount")


def is_results(document: Json) -> bool:
    summary = _summary(document)
    return (
        type(summary.get("results")) is list and "version" in summary and ("stats" in summary or "evalId" in document)
    )


def _summary(document: Json) -> Json:
    return mapping(document.get("results")) or document


class PromptfooRun(Run):
    harness = "promptfoo"

    def __init__(self, path: Path, document: Json) -> None:
        self.path, self.completion = path, "complete"
        self.task = Task(name(at(document, "config", "description")) or UNKNOWN)
        results = _Results(document)
        if not results.rows:
            raise BadInput(f"{path} is a promptfoo results file with no results in it")
        self.arms = tuple(sorted(results.arms.values(), key=lambda arm: arm.name))

    def read(self, sink: Sink) -> Findings:
        parsed = read_document(self.path)
        document = mapping(parsed.value)
        results = _Results(document)
        for place, (item_id, repeat, row) in enumerate(results.cells()):
            sink.progress(place / len(results.rows))
            body = rows.attempt_of(row, parsed.stored(row))
            sink.attempt(rows.item_of(item_id, row), results.arm(row).name, repeat, body, results.marks(row))
        summary, config = without(_summary(document), "results"), mapping(document.get("config"))
        if "table" in summary:
            summary["table"] = picked(summary["table"], "head")
        version = picked({"version": at(document, "metadata", "promptfooVersion")}, "version")
        return Findings(
            header=without(document, "results", "table") | {"results": summary},
            components={
                "config": picked(config, "providers", "evaluateOptions", "extensions"),
                "prompts": {arm.name: results.templates[key] for key, arm in results.arms.items()},
                "harness": {"name": "promptfoo"} | version,
            },
            stated=list(results.stated()),
            fixture=any(is_mock(rows.provider_id(row.get("provider"))) for row in results.rows),
        )


class _Results:
    def __init__(self, document: Json) -> None:
        summary = _summary(document)
        self._stats = mapping(summary.get("stats"))
        self._columns = mappings(summary.get("prompts") or at(summary, "table", "head", "prompts"))
        self._repeats = count(
            at(document, "runtimeOptions", "repeat") or at(document, "config", "evaluateOptions", "repeat")
        )
        self.rows: list[Json] = [rows.without_credentials(row) for row in mappings(summary.get("results"))]
        self.templates: dict[Any, Any] = {}
        self.arms = self._arms()
        self._judges: dict[str, JudgeIdentity] = {}
        checks = {encode_value(each, sort_keys=True): (each, row) for row in self.rows for each in rows.assertions(row)}
        self._checks = [checks[key] for key in sorted(checks)]

    def arm(self, row: Json) -> Arm:
        return self.arms[self._key(row)]

    def _key(self, row: Json) -> tuple[Any, ...]:
        """A test can bring its own provider, and stays in its column all the same."""
        if (place := count(row.get("promptIdx"))) is not None:
            return place, "", ""
        return -1, _provider_name(row), _label(row.get("prompt"))

    def _arms(self) -> dict[tuple[Any, ...], Arm]:
        first: dict[tuple[Any, ...], Json] = {}
        for row in sorted(self.rows, key=lambda row: at(row, "testCase", "provider") is not None):
            first.setdefault(self._key(row), row)
        first = dict(sorted(first.items()))
        used = {key: _label(self._column(key)) or _label(row.get("prompt")) for key, row in first.items()}
        labels = list(dict.fromkeys([*map(_label, self._columns), *used.values()]))
        arms, uses = {}, Counter[str]()
        for key, row in first.items():
            label, column = used[key], self._column(key)
            self.templates[key] = column.get("raw", label)
            # Names are public, and a prompt's label is usually the prompt itself.
            called = _provider_name(row) + (f" / prompt {labels.index(label) + 1}" if len(labels) > 1 else "")
            uses[called] += 1
            arms[key] = Arm(
                called + (f" ({uses[called]})" if uses[called] > 1 else ""),
                rows.provider_id(row.get("provider")) or None,
            )
        return arms

    def _column(self, key: tuple[Any, ...]) -> Json:
        if 0 <= key[0] < len(self._columns):
            return mapping(self._columns[key[0]])
        return next((each for each in self._columns if (name(each.get("provider")), _label(each)) == key[1:]), {})

    def cells(self) -> Iterator[tuple[str, int, Json]]:
        """Each row's item ID and repeat. promptfoo numbers every repeat as a test of its own."""
        ids: dict[object, str] = {}
        seen = Counter[object]()
        for row in sorted(self.rows, key=lambda row: count(row.get("testIdx")) or 0):
            place, repeat = count(row.get("testIdx")), count(row.get("repeatIndex"))
            test: object = text(row.get("repeatGroupId"))
            if not test or repeat is None:
                case = encode_value(without(row.get("testCase"), "provider") or row.get("vars"), sort_keys=True)
                turn, repeats = seen[case, self._key(row)], self._repeats or 1
                seen[case, self._key(row)] += 1
                test, repeat = ((case, turn // repeats), turn % repeats) if place is None or repeats > 1 else (place, 0)
            yield ids.setdefault(test, str(len(ids) + 1)), repeat + 1, row

    def marks(self, row: Json) -> Marks:
        grading = mapping(row.get("gradingResult"))
        checks = [
            picked(part.get("assertion"), "type", "value", "metric") | picked(part, "pass", "score", "reason")
            for part in mappings(grading.get("componentResults"))
        ]
        details: Json = {"reason": text(grading.get("reason")), "metadata": {"assertions": checks} if checks else {}}
        success = row.get("success") if type(row.get("success")) is bool else None
        marks = [(self._judge("success"), _verdict(success, events=rows.grading_calls(row), **details))]
        marks.append((self._judge("score"), _verdict(number(row.get("score")))))
        named = mapping(row.get("namedScores")).items()
        return marks + [(self._judge(metric, named=True), _verdict(number(value))) for metric, value in named]

    def _judge(self, metric: str, *, named: bool = False) -> JudgeIdentity:
        score = f"metric {name(metric)}" if named and metric in ("", "success", "score") else name(metric)
        if score in self._judges:
            return self._judges[score]
        checks = [pair for pair in self._checks if named and pair[0].get("metric") == metric] or self._checks
        graders = sorted({rows.grader_of(check, row) for check, row in checks if rows.asks_model(check)})
        definition = {"harness": "promptfoo", "score": score, "assertions": [check for check, _ in checks]}
        judge = JudgeIdentity(score, definition) if checks else JudgeIdentity(score, definition, "unknown", "unknown")
        if graders:
            model = graders[0] if len(graders) == 1 else None
            judge = JudgeIdentity(score, definition | {"graders": graders}, "subjective", "model", model or None)
        values = [at(row, "namedScores", metric) if named else row.get("score") for row in self.rows]
        # A custom assertion can return any number.
        in_range = score != "success" and all(0 <= (number(value) or 0) <= 1 for value in values)
        sample = "the tests that report this metric" if named and None in values else ""
        self._judges[score] = msgspec.structs.replace(judge, scale=(0, 1) if in_range else None, sample=sample)
        return self._judges[score]

    def stated(self) -> Iterator[Stated]:
        """promptfoo states counts and sums. Each is divided by the number of tests that it states."""
        held = Counter(map(self._key, self.rows))
        for key, arm in sorted(self.arms.items(), key=lambda pair: pair[1].name):
            metrics = mapping(self._column(key).get("metrics"))
            tests = sum(count(metrics.get(tally)) or 0 for tally in _TALLIES)
            for figure, score, total in (("pass rate", "success", "testPassCount"), ("mean score", "score", "score")):
                if tests and total in metrics:
                    value, note = number(metrics[total]), self._gap(held[key], tests)
                    mean = None if value is None else decimal(value / tests)
                    yield Stated(name=figure, value=mean, arm=arm.name, score=score, note=note)
        if tests := sum(count(self._stats.get(tally)) or 0 for tally in ("successes", "failures", "errors")):
            rate = decimal((count(self._stats.get("successes")) or 0) / tests)
            yield Stated(name="pass rate", value=rate, score="success", note=self._gap(len(self.rows), tests))

    def _gap(self, held: int, tests: int) -> str:
        """One raised count looks like missing rows, so rows count as missing only if both tallies say so."""
        by_column = sum(count(at(each, "metrics", tally)) or 0 for each in self._columns for tally in _TALLIES)
        overall = sum(count(self._stats.get(tally)) or 0 for tally in ("successes", "failures", "errors"))
        missing = held < tests and len(self.rows) not in (by_column, overall)
        return f"results are missing: the file holds {held:,} of {tests:,}" if missing else ""


def _verdict(mark: Any, **details: Any) -> Verdict:
    return Verdict("withheld", cause="not_marked", **details) if mark is None else Verdict.of(mark, **details)


def _label(prompt: Any) -> str:
    return text(at(prompt, "label") or at(prompt, "display") or at(prompt, "raw"))


def _provider_name(row: Json) -> str:
    return name(at(row, "provider", "label")) or rows.provider_id(row.get("provider")) or UNKNOWN
