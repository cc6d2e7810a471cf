"""Figures that another harness stated, kept apart from those that the rows yield."""

from typing import Any

import msgspec

from evalreceipts.cli.terminal import heading, table
from evalreceipts.receipts.manifest import Manifest


def describe_stated(manifest: Manifest) -> list[dict[str, Any]]:
    return [msgspec.structs.asdict(figure) for figure in manifest.stated]


def show_stated(manifest: Manifest) -> None:
    if manifest.stated:
        heading("Stated by the harness, not checked")
        rows = [(figure.arm, figure.name, figure.value or "-", figure.note) for figure in manifest.stated]
        table(("arm", "figure", "value", "note"), rows)
