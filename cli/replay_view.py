"""What a replay found."""

from evalreceipts.cli.checks_view import show_checks
from evalreceipts.cli.diff_view import show_changes
from evalreceipts.cli.terminal import heading, say, styled
from evalreceipts.receipts.digests import short
from evalreceipts.replay.replaying.replayer import Replayed
from evalreceipts.verify.checks import counted

_MOST_SHOWN = 10
_MOST_CHANGES = 12


def show_replay(found: Replayed) -> None:
    receipt = found.receipt
    fixture = (
        styled("  FIXTURE: not a real model's results", "warn") if receipt.manifest.provenance == "fixture" else ""
    )
    say(styled(f"Replay of {receipt.path}", "strong"), styled(f"  {short(receipt.id)}", "faint"), fixture)
    show_checks(found.checks)
    if shown := found.divergences[:_MOST_SHOWN]:
        heading("Divergences (recorded -> derived)")
        for divergence in shown:
            say("  ", divergence)
            show_changes(divergence.changes[:_MOST_CHANGES], most_lines=_MOST_CHANGES)
            if more := len(divergence.changes[_MOST_CHANGES:]):
                say("    ", styled(f"and {counted(more, 'more change')}; see --json", "faint"))
        if more := sum(check.diverged for check in found.checks) - len(shown):
            say("  ", styled(f"and {more:,} more", "faint"))
    say()
    say(*_conclusion(found))
    say(styled("This was a replay of stored evidence. No model was called.", "faint"))


def _conclusion(found: Replayed) -> tuple[str, str]:
    manifest = found.receipt.manifest
    if found.outcome == "diverged":
        source = "your own code and its evidence" if found.own_code else "its own evidence"
        return styled("DIVERGED: ", "bad"), f"the receipt is intact, but does not follow from {source}."
    if found.outcome == "incomplete":
        return styled("INCOMPLETE: ", "bad"), "nothing diverged, but a required check could not be made in full."
    if found.outcome == "nothing_to_replay":
        hint = " Its private copy has the evidence." if manifest.sealed and not found.receipt.is_private else ""
        return styled("NOTHING TO REPLAY: ", "bad"), f"this copy holds no evidence to derive anything from.{hint}"
    if gaps := ", ".join(found.gaps):
        return styled("REPRODUCED IN PART: ", "warn"), f"nothing diverged. Not checked in full: {gaps}."
    return styled("REPRODUCED: ", "good"), "every row follows from the stored evidence."
