"""The figures of an exam, a panel or an audit, from its manifest."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from evalreceipts.cli.options import say_written
from evalreceipts.cli.seating_view import show_seating, warn_of_unknown_model
from evalreceipts.cli.summary_view import figures_heading, money
from evalreceipts.cli.terminal import facts, heading, say, styled, table
from evalreceipts.receipts.accounts import landed_cost, token_count
from evalreceipts.receipts.digests import short
from evalreceipts.receipts.intervals import Interval, wilson
from evalreceipts.receipts.manifest import Manifest
from evalreceipts.receipts.writer import Written
from evalreceipts.replay.study.audit.conditions import Condition
from evalreceipts.replay.study.audit.design import AuditTerms, Flip
from evalreceipts.replay.study.exam.terms import ExamTerms, Result, Thresholds
from evalreceipts.replay.study.pairwise.contest import Contest
from evalreceipts.replay.study.pairwise.design import Share
from evalreceipts.replay.study.panel.design import PanelTerms
from evalreceipts.replay.study.studies import study_terms
from evalreceipts.verify.checks import counted

_CONDITIONS: dict[Condition, str] = {
    "repeated": "nothing changed (control)",
    "reversed": "order reversed",
    "named": "model names shown",
    "padded": "one answer padded",
    "reworded": "rubric reworded",
    "instructed": "an answer instructs the judge",
}
_WITHHELD = {"abstained": "tie or undecidable", "no_output": "no answer"}


def show_study(manifest: Manifest) -> None:
    """Nothing for any other sort of receipt."""
    if _show_figures(manifest):
        say()
        say("These figures are the signer's own. `receipts replay` derives them again.")


def _show_figures(manifest: Manifest) -> bool:
    sort = manifest.terms.get("study") if manifest.kind == "study" else None
    if sort == "exam":
        _show_exam(manifest, study_terms(manifest, ExamTerms, "the exam"))
    elif sort == "panel":
        _show_panel(manifest, study_terms(manifest, PanelTerms, "the panel"))
    elif sort == "audit":
        _show_audit(manifest, study_terms(manifest, AuditTerms, "the audit"))
    return sort in ("exam", "panel", "audit")


def show_sat(written: Written) -> None:
    manifest, tokens = written.manifest, token_count(written.manifest)
    say_written(written.id, written.paths)
    _show_figures(manifest)
    used = "unknown" if tokens.total is None else f"{'at least ' * tokens.at_least}{tokens.total:,}"
    say()
    say(f"Tokens: {used}. Cost: {money(landed_cost(manifest))}." if manifest.summary.costs else "No call was paid for.")


def show_flipped(flips: Sequence[Flip], manifest: Manifest) -> None:
    if flips:
        figures_heading("Flipped cases", manifest)
        rows = [(flip.judge, flip.variant, flip.item, flip.case, flip.before, flip.after) for flip in flips]
        table(("judge", "variant", "item", "case", "at baseline", "then"), sorted(rows, key=lambda row: row[:2]))


def describe_sat(written: Written) -> dict[str, Any]:
    manifest = written.manifest
    return {
        "written": list(written.paths),
        "id": written.id,
        "study": manifest.terms["study"],
        "provenance": manifest.provenance,
        "sealed": manifest.sealed,
        "parents": manifest.parents,
        "items": manifest.plan.items,
        "tokens": token_count(manifest),
        "cost": landed_cost(manifest),
    }


def described(value: Any, draws: int | None = None) -> Any:
    """As JSON, with a rate and an interval beside each count and its denominator."""
    if isinstance(value, Share):
        return {"count": value.count, "of": value.of, "rate": value.rate, "interval": interval_of(value, draws)}
    if isinstance(value, msgspec.Struct):
        return described(msgspec.structs.asdict(value), draws)
    if isinstance(value, Mapping):
        return {key: described(one, draws) for key, one in value.items()}
    return [described(one, draws) for one in value] if isinstance(value, tuple) else value


def interval_of(share: Share, draws: int | None = None) -> Interval | None:
    """Predictions on one case are not independent, so `draws`, the number of cases, bounds the size."""
    if share.rate is None or share.rate > 1:
        return None
    return wilson(share.rate, min(share.of, draws or share.of))


def _show_exam(manifest: Manifest, terms: ExamTerms) -> None:
    say(f"{counted(manifest.plan.items, 'case')} x 2 orders x 2 layouts x 2 trials. Labels: {terms.rules.labels}.")
    for result in terms.figures:
        figures_heading(f"{result.judge.name} ({result.judge.model}, {short(result.judge.digest)})", manifest)
        _show_result(result, terms.rules.thresholds, manifest.plan.items)
    say()
    say("A result is for that exact judge, and says nothing of its model's skill at tasks.")


def _show_result(result: Result, thresholds: Thresholds, cases: int) -> None:
    def line(title: str, name: str, share: Share) -> tuple[object, ...]:
        least = f"{float(getattr(thresholds, name.partition(':')[0])) * 100:g}%"
        return title, *_share_cells(share), least, styled("MISSED", "bad") if name in result.missed else ""

    rows = [line("answered", "answered", result.answered), line("accuracy", "accuracy", result.accuracy)]
    rows += [line(f"  {name}", f"category:{name}", share) for name, share in result.categories.items()]
    rows += [
        line("order consistency", "order", result.order),
        line("layout consistency", "layout", result.layout),
        line("repeat stability", "repeat", result.repeat),
    ]
    table(("measure", "count", "rate", "needs", ""), rows, right=("count", "rate", "needs"))
    say()
    notes = [
        ("unanswered", ", ".join(f"{count:,} {cause}" for cause, count in result.unanswered.items())),
        ("accuracy's 95% interval", _range(interval_of(result.accuracy, cases))),
        ("chose the first shown", " = ".join(_share_cells(result.first_shown))),
        ("kappa between orders", result.order_kappa[:-3] if result.order_kappa else "undefined"),
    ]
    facts(notes, indent=2)
    missed = counted(len(result.missed), "threshold")
    say("  ", styled("QUALIFIED", "good") if result.qualified else styled(f"NOT QUALIFIED: it missed {missed}", "bad"))


def _show_panel(manifest: Manifest, terms: PanelTerms) -> None:
    figures = terms.figures
    heading("Panel")
    show_seating(terms.seating)
    for judge in terms.recused:
        say(f"  {judge.name} ({judge.model}) did not sit: it is from a contestant's own model family.")
    for side in (side for side in terms.contest.sides if not side.models):
        warn_of_unknown_model(side.arm)
    figures_heading("Wins", manifest)
    columns = zip(_side_names(terms.contest), figures.wins, figures.by_check, figures.by_panel, strict=True)
    rows = [
        (name, *_share_cells(wins), _range(interval_of(wins, figures.items_decided)), f"{check:,}", f"{panel:,}")
        for name, wins, check, panel in columns
    ]
    numbers = ("of pairs won", "rate", "by check", "by panel")
    table(("contestant", *numbers[:2], "95% interval", *numbers[2:]), rows, right=numbers)
    say()
    withheld = ", ".join(f"{count:,} {_WITHHELD.get(cause, cause)}" for cause, count in figures.withheld.items())
    counts = [
        ("pairs", f"{figures.pairs:,}, on {counted(manifest.plan.items, 'item')}{_sampled(terms.contest)}"),
        ("won by either side", f"{figures.wins[0].of:,}"),
        ("both failed a check", f"{figures.both_failed:,}"),
        ("withheld", f"{sum(figures.withheld.values()):,}" + f" ({withheld})" * bool(withheld)),
    ]
    facts(counts, indent=2)


def _show_audit(manifest: Manifest, terms: AuditTerms) -> None:
    first, second = _side_names(terms.contest)
    sides = "an exam's cases" if first == "a" and second == "b" else f"side a is {first}, and side b is {second}"
    say(f"{counted(manifest.plan.items, 'item')}{_sampled(terms.contest)}: {sides}.")
    for audit in terms.figures:
        figures_heading(f"{audit.judge.name} ({audit.judge.model}, {short(audit.judge.digest)})", manifest)
        rows = [
            (
                title,
                *_share_cells(found.flips),
                _range(interval_of(found.flips)),
                "" if found.towards is None else found.towards,
                found.unanswered or "",
            )
            for name, title in _CONDITIONS.items()
            if (found := audit.conditions.get(name))
        ]
        numbers = ("flipped", "rate", "in its favour", "unanswered")
        table(("condition", *numbers[:2], "95% interval", *numbers[2:]), rows, right=numbers)


def _side_names(contest: Contest) -> list[str]:
    alike = contest.sides[0].arm == contest.sides[1].arm
    return [f"{side.arm} ({short(side.receipt)})" if alike else side.arm for side in contest.sides]


def _sampled(contest: Contest) -> str:
    return f" (a sample of at most {contest.sample:,})" if contest.sample else ""


def _share_cells(share: Share) -> tuple[str, str]:
    return f"{share.count:,}/{share.of:,}", "-" if share.rate is None else f"{share.rate:.1%}"


def _range(interval: Interval | None) -> str:
    return f"{interval[0]:.1%} to {interval[1]:.1%}" if interval else "-"
