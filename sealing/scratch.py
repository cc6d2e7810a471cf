"""Scratch space for sealed items: private, nameless, and gone however the process ends."""

import tempfile
from pathlib import Path

from evalreceipts.receipts.files import scratch_path
from evalreceipts.receipts.journal import Journal


def scratch_journal(schema: str) -> Journal:
    return Journal(scratch_path(Path(tempfile.gettempdir(), "receipts")), schema, durable=False)
