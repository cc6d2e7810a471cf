"""The figures that an Inspect log states, and which score's mean each of them claims to be."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter

import msgspec

from evalreceipts.receipts.importers.headline import NOT_A_MEAN
from evalreceipts.receipts.importers.inspect.reducers import Reducer, reducer_named
from evalreceipts.receipts.importers.inspect.scorers import MEANS, Scorers, metric_names, parts_of, scorer_of
from evalreceipts.receipts.importers.loose import Json, at, count, decimal, mapping, name
from evalreceipts.receipts.importers.run import Marks, Sink
from evalreceipts.receipts.journal import Journal
from evalreceipts.receipts.manifest import Stated
from evalreceipts.receipts.verdicts import Verdict

SCHEMA = """
CREATE TABLE marks (scorer, criterion, item, epoch, value, ballot, PRIMARY KEY (scorer, criterion, item, epoch));
"""

Column = tuple[str, str]
_REDUCED = "one verdict for each item, which combines its epochs"


class Metrics:
    def __init__(self, header: Json, scorers: Scorers, table: Journal, epochs: int) -> None:
        self._header, self._scorers, self._table = header, scorers, table
        self._by_item = epochs > 1 or any(result.get("reducer") not in (None, "mean") for result in scorers.results)
        self._votes = any(result.get("reducer") == "mode" for result in scorers.results)
        self._scored: Counter[Column] = Counter()
        self._malformed: Counter[Column] = Counter()
        self._graded: set[Column] = set()
        self._valued: set[Column] = set()
        self._reduced: dict[tuple[Column, str], int] = {}
        self.samples = 0

    def add(self, item_id: str, epoch: int, marks: Marks) -> None:
        self.samples += 1
        given: Json = {}
        for judge, verdict in marks:
            column = judge.name, verdict.criterion
            # A score's first verdict holds the whole of its value.
            if self._votes and verdict.metadata:
                given = dict(parts_of(verdict.metadata.get("value")))
            if verdict.variant or verdict.outcome == "withheld":
                self._malformed[column] += verdict.cause == "malformed" and not verdict.variant
                continue
            self._scored[column] += 1
            if self._by_item:
                value = float(verdict.value or verdict.outcome == "pass")
                ballot = name(said) if type(said := given.get(verdict.criterion)) is str else value
                row = (*column, item_id, epoch, value, ballot)
                self._table.execute("INSERT OR IGNORE INTO marks VALUES (?,?,?,?,?,?)", row)
                if verdict.value:
                    self._valued.add(column)
                if value not in (0, 1):
                    self._graded.add(column)

    def stated(self, arm: str, sink: Sink) -> list[Stated]:
        """Where a figure is a mean over items of their combined epochs, this gives `sink` those verdicts too."""
        figures = []
        for result in self._scorers.results:
            scorer, part, reducer = scorer_of(result), name(result.get("name")), name(result.get("reducer"))
            column = scorer, part if part != scorer or self._scored[scorer, part] else ""
            for key, metric in mapping(result.get("metrics")).items():
                # Names are public, and such a figure's is taken from the samples' metadata or from the answers.
                if sink.sealed and (at(metric, "group") or at(metric, "params", "group_key")):
                    continue
                label = f"{_score_name(*column)} {name(key)}" + (f" ({reducer})" if reducer else "")
                score, note = "", NOT_A_MEAN
                if self._is_mean(scorer, mapping(metric), key):
                    score, note = self._claim(result, column, arm, sink)
                figures.append(
                    Stated(name=name(label), value=decimal(at(metric, "value")), arm=arm, score=score, note=note)
                )
        return figures

    def _is_mean(self, scorer: str, metric: Json, key: str) -> bool:
        called = name(metric.get("name")) or key
        if called not in MEANS or any(metric.get(field) for field in ("group", "params", "options")):
            return False
        # The user's own metric of the same name is declared without Inspect's prefix.
        declared = [at(self._header, "eval", "metrics"), at(self._scorers.declared.get(scorer), "metrics")]
        return called not in metric_names(declared, 5)

    def _claim(self, result: Json, column: Column, arm: str, sink: Sink) -> tuple[str, str]:
        """The score's name, and why the figure cannot be derived from it, if it cannot."""
        score, reducer = _score_name(*column), name(result.get("reducer"))
        completed, claimed = (
            count(at(self._header, "results", "completed_samples")),
            count(result.get("scored_samples")),
        )
        if completed is not None and self.samples < completed:
            return score, f"samples are missing: the log holds {self.samples:,} of {completed:,}"
        if self._malformed[column]:
            return score, f"{self._malformed[column]:,} of its scores are neither a grade nor a number"
        covered = self._scored[column]
        if self._header.get("status") != "success" and completed and covered > completed:
            return score, f"the run stopped, and it is over only {completed:,} of the {covered:,} scored samples"
        if self._by_item and covered:
            epochs = "SELECT count(*) n FROM marks WHERE scorer=? AND criterion=? GROUP BY item"
            [(items, even)] = self._table.execute(f"SELECT count(*), min(n) = max(n) FROM ({epochs})", column)
            unreduced = not reducer and claimed == covered
            if reducer in ("", "mean") and (even or unreduced):
                covered = covered if unreduced else items
            elif reduce := reducer_named(reducer or "mean", binary=column not in self._graded):
                score, covered = self._reduce(column, reducer or "mean", reduce, arm, sink)
            else:
                return "", f"its epochs were combined by {reducer}, which the log does not define"
        if claimed is not None and covered and claimed != covered:
            return score, f"it is over {claimed:,} samples, and the log has scores for {covered:,}"
        return score, ""

    def _reduce(self, column: Column, reducer: str, reduce: Reducer, arm: str, sink: Sink) -> tuple[str, int]:
        scorer = self._scorers.judge(column[0], [])
        definition = scorer.definition | {"reducer": reducer}
        judge = msgspec.structs.replace(
            scorer, name=f"{scorer.name} ({reducer})", definition=definition, sample=_REDUCED
        )
        if (column, reducer) not in self._reduced:
            self._reduced[column, reducer] = 0
            for item_id, epoch, values, ballots in self._items(column):
                value = reduce(values, ballots)
                passes = value in (0, 1) and column not in self._valued
                verdict = Verdict.of(bool(value) if passes else value, criterion=column[1])
                sink.verdicts(item_id, arm, epoch, [(judge, verdict)])
                self._reduced[column, reducer] += verdict.outcome != "withheld"
        return _score_name(judge.name, column[1]), self._reduced[column, reducer]

    def _items(self, column: Column) -> Iterator[tuple[str, int, list[float], list[float | str]]]:
        query = "SELECT item, epoch, value, ballot FROM marks WHERE scorer=? AND criterion=? ORDER BY item, epoch"
        for item_id, group in groupby(self._table.stream(query, column), itemgetter(0)):
            _, epochs, values, ballots = zip(*group, strict=True)
            yield item_id, epochs[0], list(values), list(ballots)


def _score_name(scorer: str, criterion: str) -> str:
    return f"{scorer}/{criterion}" if criterion else scorer
