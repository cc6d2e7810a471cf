"""`receipts show`."""

from pathlib import Path

import click

from evalreceipts.cli import options, summary_view
from evalreceipts.cli.stated_view import show_stated
from evalreceipts.cli.terminal import facts, heading, notice, styled
from evalreceipts.cli.transcript_view import describe_record, show_record
from evalreceipts.cli.workers import working
from evalreceipts.receipts.values import as_text
from evalreceipts.verify.trust import Trust
from evalreceipts.verify.verified import Verified
from evalreceipts.verify.verifier import open_item


@click.command(epilog=options.examples("receipts show run.receipt", "receipts show run.receipt --item 42"))
@click.argument("receipt", type=options.PATH)
@click.option("--item", "item_id", metavar="ID", help="Print this item's transcript. Only its own chunk is checked.")
@options.trust_option
@options.json_option
def show(receipt: Path, item_id: str | None, trust: Trust) -> None:
    """Check that a receipt is intact, and print its figures or one item's transcript."""
    if item_id is not None:
        manifest, trusted, record = open_item(receipt, item_id, trust)
        if not trusted:
            notice(styled("Notice: ", "warn"), f"{receipt} is signed by a key that is not trusted")
        options.reply(describe_record(manifest, record), lambda: show_record(manifest, record))
        return
    with working() as work:
        opened = options.read_receipt(receipt, trust, work)
    standing = {"trusted": opened.trusted, "signers": opened.signers[opened.id], "redacted": opened.redacted}
    options.reply(summary_view.describe(opened.id, opened.manifest) | standing, lambda: show_receipt(opened))


def show_receipt(receipt: Verified) -> None:
    manifest = receipt.manifest
    task, redacted = manifest.task, ", ".join(f"{count:,} {what}" for what, count in receipt.redacted.items() if count)
    players = [
        (f"arm {arm.name}", arm.model or ", ".join(f"{seat}: {model}" for seat, model in arm.seats.items()))
        for arm in manifest.plan.arms
        if arm.model != arm.name
    ]
    facts(
        [
            ("ID", receipt.id),
            ("kind", f"{manifest.kind} ({manifest.capture}), provenance {manifest.provenance}"),
            ("task", task.name + (f", version {task.version}" if task.version else "")),
            ("label", manifest.label),
            *(("parent", f"{parent.id} ({parent.relation})") for parent in manifest.parents),
            *(("signed by", str(signer)) for signer in receipt.signers[receipt.id]),
            ("signed at", f"{receipt.signed.signed_at:.40} (the signer's own claim)"),
            ("plan", summary_view.grid_text(manifest) if manifest.plan.attempts else None),
            ("sample", manifest.plan.sample),
            *players,
            ("sealed", "PRIVATE COPY: do not publish it" if receipt.is_private else "yes" if manifest.sealed else None),
            ("redacted", redacted or "nothing"),
        ]
    )
    if manifest.terms:
        heading("Terms")
        facts(((name, as_text(value)) for name, value in manifest.terms.items()), indent=2)
    if manifest.plan.attempts:
        summary_view.show_scores(manifest)
        show_stated(manifest)
        summary_view.show_tags(manifest)
        summary_view.show_conduct(manifest)
        summary_view.show_spend(manifest)
