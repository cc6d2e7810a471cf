"""What a rescore's new scores changed, attempt by attempt, against the scores before them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction
from functools import partial
from itertools import chain
from typing import Literal, NamedTuple

import msgspec

from evalreceipts.receipts.chunks import DECODERS, Rows
from evalreceipts.receipts.manifest import Manifest
from evalreceipts.receipts.plan import JudgeEntry, Measure, Plan
from evalreceipts.receipts.rows import STREAMS
from evalreceipts.receipts.scoring import PASS_FAIL, Column, ScoreKey, Scoresheet, Value
from evalreceipts.receipts.values import as_text
from evalreceipts.receipts.work import INLINE, Work
from evalreceipts.verify.chunk import Chunk

Change = Literal["same", "up", "down", "newly_withheld", "newly_scored", "still_withheld"]

_EXAMPLES = 3
_MOST_PAIRS = 200
_EXCERPT_CHARS = 300


class Example(msgspec.Struct):
    """The texts are excerpts: the input's start and the output's end. A sealed receipt's are never given."""

    change: Change
    item: str
    repeat: int
    old: str
    new: str
    input: str | None = None
    target: str | None = None
    output: str | None = None
    reason: str | None = None


class Flips(msgspec.Struct):
    """One arm under a new score and an old one. `up` is towards the best mark, each on its own scale."""

    arm: str
    new: str
    old: str
    old_round: int
    pass_fail: bool
    same: int = 0
    up: int = 0
    down: int = 0
    newly_withheld: int = 0
    newly_scored: int = 0
    still_withheld: int = 0
    examples: list[Example] = []


class _Score(NamedTuple):
    key: ScoreKey
    name: str
    scale: tuple[str, str] | None


class _Found(NamedTuple):
    counts: Counter[tuple[int, str, Change]]
    examples: dict[tuple[int, str, Change], list[Example]]
    overruled: int


def find_flips(manifest: Manifest, chunks: Sequence[Chunk], work: Work = INLINE) -> tuple[list[Flips], int]:
    """Also counts the attempts that a new subjective judge passed and that an objective check still fails."""
    pairs = _pairs(manifest)
    graded = {ScoreKey(s.round, s.judge, s.criterion, s.seat) for s in manifest.summary.spreads if s.graded != "0"}

    def is_pass_fail(score: _Score) -> bool:
        return score.scale == PASS_FAIL and score.key not in graded

    flips = {
        (index, arm.name): Flips(arm.name, new.name, old.name, old.key.round, all(map(is_pass_fail, (old, new))))
        for index, (old, new) in enumerate(pairs)
        for arm in manifest.plan.arms
    }
    overruled = 0
    # A cluster is sent every member that a task names, and counting needs no body.
    bare = (Chunk(chunk.entry, {s: (rows, rows) for s, (rows, _) in chunk.members.items()}) for chunk in chunks)
    results = work.map(partial(_compare, manifest.plan, manifest.round, pairs), bare, "Comparing", len(chunks))
    for chunk, found in zip(chunks, results, strict=True):
        overruled += found.overruled
        shown = []
        for (index, arm, change), count in found.counts.items():
            entry = flips[index, arm]
            wanted = found.examples.get((index, arm, change), [])[: max(0, _EXAMPLES - getattr(entry, change))]
            setattr(entry, change, getattr(entry, change) + count)
            entry.examples += wanted
            shown += [(example, arm, pairs[index][1].key) for example in wanted]
        if shown and not manifest.sealed:
            _add_texts(chunk, shown)
    return list(flips.values()), overruled


def _pairs(manifest: Manifest) -> list[tuple[_Score, _Score]]:
    """A new score is set against the last one of its name, or else against the main scores of the round before."""

    def scores(judge: JudgeEntry, measures: Sequence[Measure]) -> list[_Score]:
        return [
            _Score(ScoreKey(judge.round, judge.digest, m.criterion, ""), judge.score_name(m.criterion), m.scale)
            for m in measures
            if not m.seat
        ]

    earlier = sorted((j for j in manifest.plan.judges if j.round < manifest.round), key=lambda judge: judge.round)
    by_name = {score.name: score for judge in earlier for score in scores(judge, judge.measures)}
    previous = [
        score
        for judge in earlier
        if judge.round == earlier[-1].round
        for score in scores(judge, [m for m in judge.measures if not m.criterion] or judge.measures)
    ]
    new = chain.from_iterable(scores(j, j.measures) for j in manifest.plan.judges if j.round == manifest.round)
    pairs = ((old, score) for score in new for old in ([by_name[score.name]] if score.name in by_name else previous))
    return [pair for pair, _ in zip(pairs, range(_MOST_PAIRS), strict=False)]


def _compare(plan: Plan, round: int, pairs: list[tuple[_Score, _Score]], chunk: Chunk) -> _Found:
    rows = Rows(*(DECODERS[stream].decode_lines(chunk.row_bytes(stream)) for stream in STREAMS))
    sheet = Scoresheet(plan, rows)
    arms = [row.arm for row in rows.attempts]
    found = _Found(Counter(), {}, _overruled(sheet, round))
    for index, (old, new) in enumerate(pairs):
        before, after = sheet.columns[old.key], sheet.columns[new.key]
        samples = [column.sampled for column in (before, after) if column.sampled is not None]
        marks = list(zip(arms, before.values, after.values, strict=True))
        places: defaultdict[tuple[str, Value, Value], list[int]] = defaultdict(list)
        for place in sorted(set.intersection(*samples)) if samples else range(sheet.size):
            places[marks[place]].append(place)
        for (arm, was, now), group in places.items():
            change = _change(was, now, before, after)
            found.counts[index, arm, change] += len(group)
            if change not in ("same", "still_withheld"):
                examples = found.examples.setdefault((index, arm, change), [])
                for row in (rows.attempts[place] for place in group[: _EXAMPLES - len(examples)]):
                    examples.append(Example(change, row.item, row.repeat, _word(was, before), _word(now, after)))
    return found


def _change(was: Value, now: Value, before: Column, after: Column) -> Change:
    if was is None or now is None:
        return "still_withheld" if was is now else "newly_scored" if was is None else "newly_withheld"
    old: Fraction | Decimal | int = was
    new: Fraction | Decimal | int = now
    if before.measure.scale and after.measure.scale and before.measure.scale != after.measure.scale:
        old, new = _share(was, before), _share(now, after)
    return "same" if old == new else "up" if new > old else "down"


def _share(value: Decimal | int, column: Column) -> Fraction:
    return (Fraction(value) - Fraction(column.worst)) / (Fraction(column.best) - Fraction(column.worst))


def _word(value: Value, column: Column) -> str:
    if column.measure.scale == PASS_FAIL and value in (0, 1):
        return "pass" if value else "fail"
    return "withheld" if value is None else str(value)


def _overruled(sheet: Scoresheet, round: int) -> int:
    def marked(mark: int, basis: str, judges: Sequence[JudgeEntry]) -> set[int]:
        return {
            place
            for column in sheet.columns.values()
            if column.judge in judges and column.judge.basis == basis and column.judge.kind != "blend"
            if column.measure.scale == PASS_FAIL and not column.measure.criterion
            for place, value in enumerate(column.values)
            if value == mark
        }

    in_force = sheet.plan.in_force(round)
    passed = marked(1, "subjective", in_force)
    return len(passed & marked(0, "objective", in_force)) if passed else 0


def _add_texts(chunk: Chunk, shown: list[tuple[Example, str, ScoreKey]]) -> None:
    rows = chunk.rows()
    items = dict(zip((row.id for row in rows.items), chunk.items(rows.items), strict=True))
    cells = ((row.item, row.arm, row.repeat) for row in rows.attempts)
    attempts = dict(zip(cells, chunk.attempt_bodies(rows.attempts), strict=True))
    reasons = {
        (row.item, row.subjects[0].arm, row.subjects[0].repeat, row.round, row.judge): body.reason
        for row, body in zip(rows.verdicts, chunk.verdict_bodies(rows.verdicts), strict=True)
        if body and body.reason
    }
    for example, arm, key in shown:
        if item := items[example.item]:
            example.input, example.target = (as_text(part)[:_EXCERPT_CHARS] for part in (item.input, item.target))
        if attempt := attempts[example.item, arm, example.repeat]:
            example.output = as_text(attempt.output)[-_EXCERPT_CHARS:]
        example.reason = reasons.get((example.item, arm, example.repeat, key.round, key.judge), "")[:_EXCERPT_CHARS]
