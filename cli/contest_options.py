"""What the commands that show judges two contestants' answers share."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click

from evalreceipts.cli import options

F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS = (
    click.argument("receipts", type=options.PATH, nargs=-1, required=True, metavar="RECEIPT [RECEIPT]"),
    click.option("--judge", "specs", multiple=True, required=True, metavar="FILE.toml", help="Can be repeated."),
    click.option("--arm", "arms", multiple=True, metavar="NAME", help="The arms to compare, where there are more."),
    click.option(
        "--sample", type=click.IntRange(1, 2**40), metavar="N", help="Use N items, chosen by their IDs' hash."
    ),
    click.option("--label", default="", metavar="TEXT", help="A public note on the study."),
    options.output_option(),
)


def contest_options(command: F) -> F:
    for option in reversed(_OPTIONS):
        option(command)
    return command


def study_path(output: Path, receipts: Sequence[Path], sort: str) -> Path:
    return options.receipt_path(output, "-".join([*(path.stem.removesuffix(".private") for path in receipts), sort]))
