"""Which items, outputs and verdicts of two receipts differ, counted in one pass."""

from operator import attrgetter
from typing import NamedTuple

import msgspec

from evalreceipts.receipts.plan import JudgeEntry, Measure, Plan
from evalreceipts.receipts.scoring import Value
from evalreceipts.receipts.work import Work
from evalreceipts.verify.export import score_names
from evalreceipts.verify.pairing import AttemptGist, ItemGist, paired_items, same_output
from evalreceipts.verify.verified import Verified

_WHICH = attrgetter("subjects", "round", "judge", "criterion", "variant", "trial")
_SAID = attrgetter("outcome", "value", "preferred", "cause", "tripwires")


class ItemCounts(msgspec.Struct):
    """`shared` items have one ID and one content. Only their attempts are compared."""

    shared: int = 0
    retagged: int = 0
    unlike: int = 0
    only_a: int = 0
    only_b: int = 0
    examples: dict[str, list[str]] = msgspec.field(
        default_factory=lambda: {"retagged": [], "unlike": [], "only_a": [], "only_b": []}
    )


class Cell(msgspec.Struct, frozen=True):
    """One attempt on each side, with what each has: a status or a score."""

    item: str
    arms: tuple[str, str]
    repeat: int
    a: str | None
    b: str | None


class OutputCounts(msgspec.Struct):
    """`unknown` outputs are redacted on some side. `not_run` ones were never made on some side."""

    same: int = 0
    different: int = 0
    unknown: int = 0
    not_run: int = 0
    status_changed: int = 0
    examples: list[Cell] = []


class ScoreCounts(msgspec.Struct):
    """A score of A set against one of B. `on_same_output` counts the changes where the output did not change."""

    a: str
    b: str
    same_judge: bool
    same: int = 0
    up: int = 0
    down: int = 0
    scored_only_in_a: int = 0
    scored_only_in_b: int = 0
    unscored: int = 0
    on_same_output: int = 0
    examples: list[Cell] = []

    @property
    def changed(self) -> int:
        return self.up + self.down + self.scored_only_in_a + self.scored_only_in_b


class OtherVerdicts(msgspec.Struct):
    """Comparisons, variants and repeated trials. `examples` are items."""

    same: int = 0
    different: int = 0
    only_a: int = 0
    only_b: int = 0
    examples: list[str] = []


class RecordDiff:
    def __init__(self, a: Verified, b: Verified, limit: int, work: Work) -> None:
        ours, theirs = a.manifest.plan, b.manifest.plan
        self.arms = paired_arms(ours, theirs)
        self.items, self.outputs, self.other_verdicts = ItemCounts(), OutputCounts(), OtherVerdicts()
        self._limit, self._scores = limit, _paired_scores(ours, theirs)
        self.scores = [counts for *_, counts in self._scores]
        self._cells = [
            (ours.cells[arms[0], repeat], theirs.cells[arms[1], repeat], arms, repeat)
            for arms in self.arms
            for repeat in ours.repeats
            if (arms[1], repeat) in theirs.cells
        ]
        for first, second in paired_items(a, b, work=work):
            if first and second and first.row.body == second.row.body:
                self._add_shared(first, second)
            elif first:
                self._add_odd("unlike" if second else "only_a", first.row.id)
            elif second:
                self._add_odd("only_b", second.row.id)

    def _add_odd(self, kind: str, item: str) -> None:
        setattr(self.items, kind, getattr(self.items, kind) + 1)
        if len(self.items.examples[kind]) < self._limit:
            self.items.examples[kind].append(item)

    def _add_shared(self, first: ItemGist, second: ItemGist) -> None:
        item = first.row.id
        self.items.shared += 1
        if first.row.tags != second.row.tags:
            self._add_odd("retagged", item)
        for our_place, their_place, arms, repeat in self._cells:
            ours, theirs = first.attempts[our_place], second.attempts[their_place]
            same = same_output(ours, theirs)
            if self._count_output(ours, theirs, same) and len(self.outputs.examples) < self._limit:
                self.outputs.examples.append(Cell(item, arms, repeat, ours.status, theirs.status))
            for our_column, their_column, counts in self._scores:
                old, new = ours.scores[our_column], theirs.scores[their_column]
                if _count_score(counts, old, new):
                    counts.on_same_output += same is True
                    if len(counts.examples) < self._limit:
                        counts.examples.append(Cell(item, arms, repeat, _text(old), _text(new)))
        if first.other_verdicts or second.other_verdicts:
            self._add_other_verdicts(first, second)

    def _count_output(self, ours: AttemptGist, theirs: AttemptGist, same: bool | None) -> bool:
        outputs, other_status = self.outputs, ours.status != theirs.status
        outputs.status_changed += other_status
        if same:
            outputs.same += 1
        elif same is False:
            outputs.different += 1
        elif ours.body and theirs.body:
            outputs.unknown += 1
        else:
            outputs.not_run += 1
        return same is False or other_status

    def _add_other_verdicts(self, first: ItemGist, second: ItemGist) -> None:
        ours, theirs = ({_WHICH(row): _SAID(row) for row in gist.other_verdicts} for gist in (first, second))
        counts, both, same = self.other_verdicts, len(ours.keys() & theirs.keys()), len(ours.items() & theirs.items())
        counts.same += same
        counts.different += both - same
        counts.only_a += len(ours) - both
        counts.only_b += len(theirs) - both
        if both > same and len(counts.examples) < self._limit:
            counts.examples.append(first.row.id)


def _count_score(counts: ScoreCounts, old: Value, new: Value) -> bool:
    if old == new:
        counts.same += old is not None
        counts.unscored += old is None
        return False
    if old is None:
        counts.scored_only_in_b += 1
    elif new is None:
        counts.scored_only_in_a += 1
    elif new > old:
        counts.up += 1
    else:
        counts.down += 1
    return True


def _text(value: Value) -> str | None:
    return None if value is None else str(value)


def paired_arms(ours: Plan, theirs: Plan) -> list[tuple[str, str]]:
    """Arms of one name, and then the odd ones out if each side has just one."""
    first, second = (dict.fromkeys(arm.name for arm in plan.arms) for plan in (ours, theirs))
    left, right = [name for name in first if name not in second], [name for name in second if name not in first]
    odd = [(left[0], right[0])] if len(left) == len(right) == 1 else []
    return [(name, name) for name in first if name in second] + odd


class _Score(NamedTuple):
    column: int
    name: str
    judge: JudgeEntry
    measure: Measure


def _paired_scores(ours: Plan, theirs: Plan) -> list[tuple[int, int, ScoreCounts]]:
    """Each sitting of a judge is set against the same on the other side, or else against what it replaces."""
    first, second = _sittings(ours), _sittings(theirs)
    pairs = {(score.column, second[key].column): (score, second[key]) for key, score in first.items() if key in second}
    left, right = _Rivals(first, second), _Rivals(second, first)
    for score in left.unmatched:
        if rival := right.nearest(score):
            pairs[score.column, rival.column] = score, rival
    for score in right.unmatched:
        if rival := left.nearest(score):
            pairs[rival.column, score.column] = rival, score
    return [
        (old.column, new.column, ScoreCounts(old.name, new.name, old.judge.digest == new.judge.digest))
        for old, new in pairs.values()
    ]


def _sittings(plan: Plan) -> dict[tuple[str, str, str, int], _Score]:
    found: dict[tuple[str, str, str, int], _Score] = {}
    turns: dict[tuple[str, str, str], int] = {}
    measures = [(judge, measure) for judge in plan.judges for measure in judge.measures]
    for column, ((judge, measure), name) in enumerate(zip(measures, score_names(plan).values(), strict=True)):
        what = judge.digest, measure.criterion, measure.seat
        turns[what] = turns.get(what, 0) + 1
        found[*what, turns[what]] = _Score(column, name, judge, measure)
    return found


class _Rivals:
    """One side's scores, indexed so that the latest wins, and one with no twin wins over one that has."""

    def __init__(
        self, own: dict[tuple[str, str, str, int], _Score], other: dict[tuple[str, str, str, int], _Score]
    ) -> None:
        self.unmatched = [score for key, score in own.items() if key not in other]
        self._index = {key: score for score in (*own.values(), *self.unmatched) for key in self._likenesses(score)}

    def nearest(self, score: _Score) -> _Score | None:
        return next((self._index[key] for key in self._likenesses(score) if key in self._index), None)

    @staticmethod
    def _likenesses(score: _Score) -> list[object]:
        # A measure includes its scale: a 4 out of 5 is not "higher" than a pass.
        return [(score.measure, score.judge.digest), (score.measure, score.judge.name), score.measure]
