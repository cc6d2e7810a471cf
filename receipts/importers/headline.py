"""Set each figure that a harness stated beside the one that the rows yield.

The outcome is not stored, so it is no claim of the signer's. It is worked out from the summary, which `verify` checks.
"""

import math
from collections import Counter, defaultdict
from typing import Literal

import msgspec

from evalreceipts.receipts.figures import Score, Slice, scores
from evalreceipts.receipts.manifest import Manifest, Stated

Status = Literal["matches", "differs", "cannot_be_derived"]
# The variant under which the verdict that an edit replaced is kept.
BEFORE_EDIT = "before edit"
NOT_A_MEAN = "not a mean of per-sample scores"

# Harnesses add floats, some in single precision. One changed mark in a million still shows.
_RELATIVE, _ABSOLUTE = 5e-7, 1e-9


class Headline(msgspec.Struct, frozen=True, kw_only=True):
    """`value` is what the harness stated, and `derived` the mean of the `scored` verdicts that it stands for."""

    name: str
    arm: str
    score: str
    tags: dict[str, str]
    value: float | None
    derived: float | None
    scored: int | None
    status: Status
    note: str


def check_headlines(manifest: Manifest) -> list[Headline]:
    if not manifest.stated:
        return []
    imported: defaultdict[tuple[str, str], list[Score]] = defaultdict(list)
    for score in scores(manifest):
        # A figure that names no arm is over all of them.
        for arm in (score.arm, "") if score.round == 0 else ():
            imported[arm, score.name].append(score)
    return [_checked(figure, imported[figure.arm, figure.score]) for figure in manifest.stated]


def edited_scores(manifest: Manifest) -> Counter[str]:
    """How many verdicts of each judge were changed after it gave them, by the log's own account."""
    names = {judge.digest: judge.name for judge in manifest.plan.judges}
    edited: Counter[str] = Counter()
    for total in manifest.summary.verdicts:
        if total.variant == BEFORE_EDIT and total.round == 0:
            edited[names[total.judge]] += int(total.count)
    return edited


def _checked(figure: Stated, claimed: list[Score]) -> Headline:
    value = None if figure.value is None else max(-1e308, min(1e308, float(figure.value)))
    parts = [] if figure.note else [_slice(score, figure.tags) for score in claimed]
    scored = sum(part.scored for part in parts)
    mean = math.fsum((part.mean or 0) * (part.scored / scored) for part in parts) if scored else None
    status: Status = "cannot_be_derived"
    if value is None:
        note = "the harness stated no finite number"
    elif mean is None:
        note = figure.note or "the log has no per-sample scores for it"
    else:
        note = ""
        status = "matches" if math.isclose(value, mean, rel_tol=_RELATIVE, abs_tol=_ABSOLUTE) else "differs"
    return Headline(
        name=figure.name,
        arm=figure.arm,
        score=figure.score,
        tags=figure.tags,
        value=value,
        derived=mean,
        scored=scored or None,
        status=status,
        note=note,
    )


def _slice(score: Score, tags: dict[str, str]) -> Slice:
    if not tags:
        return Slice(score.mean, score.sum, score.scored, score.planned)
    (tag, group), *others = tags.items()
    # The summary holds no slice by two tags at once.
    return Slice() if others else score.by_tag.get(tag, {}).get(group, Slice())
