"""Figures that another harness stated, beside those that the rows yield."""

from typing import Any

import msgspec

from evalreceipts.cli.terminal import heading, say, styled, table
from evalreceipts.receipts.importers.headline import Headline, check_headlines, edited_scores
from evalreceipts.receipts.manifest import Manifest
from evalreceipts.verify.checks import counted

_OUTCOMES = {"differs": styled("DIFFERS", "bad"), "matches": styled("matches", "good")}
_MOST_UNDERIVED = 8


def describe_stated(manifest: Manifest) -> list[dict[str, Any]]:
    return [msgspec.structs.asdict(figure) for figure in check_headlines(manifest)]


def show_stated(manifest: Manifest) -> None:
    figures = check_headlines(manifest)
    # A figure that claims to be a score's mean matters more than a standard error.
    underived = sorted((figure for figure in figures if figure.status not in _OUTCOMES), key=lambda f: not f.score)
    if figures:
        heading("Stated by the harness" + (" (FIXTURE)" if manifest.provenance == "fixture" else ""))
        shown = [figure for figure in figures if figure.status in _OUTCOMES] + underived[:_MOST_UNDERIVED]
        table(
            ("arm", "figure", "stated", "from the rows", "check"), map(_row, shown), right=("stated", "from the rows")
        )
    if len(underived) > _MOST_UNDERIVED:
        say(f"  and {len(underived) - _MOST_UNDERIVED:,} more that cannot be derived, which --json lists")
    if warning := headline_warning(manifest):
        say("  ", styled(warning, "bad"))
    for judge, edits in edited_scores(manifest).items():
        say("  ", styled(f"The log records that {counted(edits, 'verdict')} of {judge} had been edited", "warn"))


def headline_warning(manifest: Manifest) -> str:
    differing = sum(figure.status == "differs" for figure in check_headlines(manifest))
    cause = "from what the samples yield: the log was edited, or the figure is not the mean that it seems"
    return (
        f"{counted(differing, 'stated figure')} {'differs' if differing == 1 else 'differ'} {cause}"
        if differing
        else ""
    )


def _row(figure: Headline) -> tuple[object, ...]:
    # Two figures that differ must not look alike.
    digits = 9 if figure.status == "differs" else 4
    stated, derived = ("-" if value is None else f"{value:.{digits}g}" for value in (figure.value, figure.derived))
    outcome = _OUTCOMES.get(figure.status) or styled(f"cannot be derived: {figure.note}", "faint")
    return figure.arm or "(all)", figure.name, stated, derived, outcome
