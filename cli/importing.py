"""`receipts import`."""

from pathlib import Path
from typing import Any, get_args

import click

from evalreceipts.cli import options
from evalreceipts.cli.promises import Promises, promise_options
from evalreceipts.cli.summary_view import describe_written, show_written
from evalreceipts.cli.workers import working
from evalreceipts.receipts.importers.options import ImportOptions
from evalreceipts.receipts.importers.table import import_table
from evalreceipts.receipts.manifest import Provenance


@click.command(
    "import",
    epilog=options.examples(
        "receipts import results.csv --model gpt-4o-mini --task-name gsm8k -o run.receipt",
        "receipts import results.xlsx --map input=Question --map output=Answer --tag Topic -o run.receipt",
    ),
)
@click.argument("source", type=options.PATH)
@options.output_option()
@click.option("--model", metavar="NAME", help="The model, for rows that do not name one.")
@click.option("--task-name", metavar="NAME", help="The task's name.")
@click.option("--task-version", metavar="TEXT", help="The task's version.")
@click.option("--label", default="", metavar="TEXT", help="A public line about this run.")
@click.option("--tag", "tags", multiple=True, metavar="COLUMN", help="Publish this column, and score by it.")
@click.option("--currency", default="USD", metavar="CODE", show_default=True, help="The cost column's currency.")
@click.option("--provenance", type=click.Choice(get_args(Provenance)), help="Say `fixture` if no model made these.")
@options.table_options
@promise_options
@options.key_option
@options.json_option
def import_(source: Path, output: Path, key_path: Path | None, promises: Promises, **facts: Any) -> None:
    """Make a signed receipt from a table of results: JSON Lines, JSON, CSV, TSV or xlsx.

    The table needs the columns input and output. It can have id, target, score, model (one arm each), repeat, cost
    and tokens. Other columns are kept with each attempt.
    """
    key = options.load_key(key_path)
    with working() as work:
        given = ImportOptions(sealed_set=promises.sealed_set(key, work), contract=promises.contract(), **facts)
        path = options.receipt_path(output, given.task_name or source.stem)
        written = import_table(source, path, given, key=key, work=work)
    options.reply(describe_written(written), lambda: show_written(written))
