"""`receipts export`."""

from pathlib import Path

import click

from evalreceipts.cli import options
from evalreceipts.cli.terminal import notice, say, styled
from evalreceipts.cli.workers import working
from evalreceipts.verify import export as exporting
from evalreceipts.verify.checks import counted
from evalreceipts.verify.trust import Trust


@click.command(epilog=options.examples("receipts export run.receipt -o attempts.csv"))
@click.argument("receipt", type=options.PATH)
@options.output_option("FILE.jsonl or FILE.csv.")
@options.trust_option
@options.json_option
def export(receipt: Path, output: Path, trust: Trust) -> None:
    """Check a receipt and write one line for each attempt. The export is not signed."""
    with working() as work:
        opened = options.read_receipt(receipt, trust, work)
        attempts = exporting.export(opened, output, work=work)
    items, outputs = opened.redacted["items"], opened.redacted["attempts"]
    if items or outputs:
        notice(styled("Notice: ", "warn"), f"{items:,} items and {outputs:,} outputs are redacted, and left blank")
    if opened.is_private:
        notice(styled("Notice: ", "warn"), f"{output} holds sealed text: do not publish it")
    options.reply(
        {"id": opened.id, "written": [output], "attempts": attempts, "redacted": opened.redacted},
        lambda: say(f"Wrote {counted(attempts, 'attempt')} to ", styled(output, "strong")),
    )
