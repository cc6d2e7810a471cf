"""From a judge's predictions on labelled cases to its result."""

from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import Any, NamedTuple, get_args

from evalreceipts.replay.study.exam.terms import Result, Thresholds
from evalreceipts.replay.study.pairwise.design import SIDES, Counts, NamedJudge, Pick, Share

PICKS: tuple[Pick, ...] = get_args(Pick)


class Condition(NamedTuple):
    reversed: bool
    layout: str
    trial: int


def count_case(label: Pick, category: str, picks: Mapping[Condition, str]) -> Iterator[tuple[Any, ...]]:
    """One judge on one case. Anything but a `Pick` is the cause for which it gave none."""
    answered = {condition: pick for condition, pick in picks.items() if pick in PICKS}
    yield "case", category
    for condition, pick in picks.items():
        yield "answered", condition in answered
        if condition not in answered:
            yield "unanswered", pick
            continue
        yield from (("accuracy", pick == label), ("category", category, pick == label))
        yield "by_order", condition.reversed, pick == label
        if pick in SIDES:
            yield "first_shown", pick == SIDES[condition.reversed]
        for other, other_pick in answered.items():
            differences = [name for name, x, y in zip(Condition._fields, condition, other, strict=True) if x != y]
            if condition < other and len(differences) == 1:
                yield differences[0], pick == other_pick
            if condition < other and differences == ["reversed"]:
                yield from (("both_orders", pick == other_pick == label), ("orders", pick, other_pick))


def result_of(judge: NamedJudge, counts: Counts, thresholds: Thresholds) -> Result:
    """`counts` sums `count_case` over the cases."""

    def share(*key: object) -> Share:
        return Share(counts[(*key, True)], counts[(*key, True)] + counts[(*key, False)])

    categories = {key[1]: share("category", key[1]) for key in sorted(key for key in counts if key[0] == "case")}
    shares = {"answered": share("answered"), "accuracy": share("accuracy")}
    shares |= {"order": share("reversed"), "layout": share("layout"), "repeat": share("trial")}
    asked = shares | {f"category:{name}": found for name, found in categories.items()}
    missed = tuple(name for name, found in asked.items() if not _meets(found, name, thresholds))
    return Result(
        judge=judge,
        qualified=not missed,
        missed=missed,
        unanswered=dict(sorted((key[1], count) for key, count in counts.items() if key[0] == "unanswered")),
        categories=categories,
        by_order=(share("by_order", False), share("by_order", True)),
        right_in_both_orders=share("both_orders"),
        first_shown=share("first_shown"),
        order_kappa=_order_kappa(counts),
        **shares,
    )


def _meets(share: Share, name: str, thresholds: Thresholds) -> bool:
    """Nothing passes because there was nothing to measure."""
    return share.of > 0 and Fraction(share.count, share.of) >= Fraction(getattr(thresholds, name.partition(":")[0]))


def _order_kappa(counts: Counts) -> str | None:
    import numpy

    from evalreceipts.replay.study.kappa import cohen_kappa

    cells = [(ours, theirs) for ours in range(len(PICKS)) for theirs in range(len(PICKS))]
    marks = numpy.repeat(cells, [counts["orders", PICKS[ours], PICKS[theirs]] for ours, theirs in cells], axis=0)
    kappa, _ = cohen_kappa(marks[:, 0], marks[:, 1], numpy.arange(len(marks)))
    return None if kappa is None else f"{kappa:.6f}"
