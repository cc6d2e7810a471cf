"""Run `receipts` as a user would."""

import json
import sys
from typing import NamedTuple

from click.testing import CliRunner

from evalreceipts.cli.main import main

# For a test that needs a process of its own, to kill it or to limit it.
RECEIPTS = [sys.executable, "-m", "evalreceipts.cli"]


class Ran(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def receipts(*words, expect=0):
    """Run in this process. A traceback, or any exit code but `expect`, fails the test."""
    result = CliRunner().invoke(main, [str(word) for word in words], catch_exceptions=False)
    assert expect is None or result.exit_code == expect, f"exit {result.exit_code}\n{result.output}"
    return Ran(result.exit_code, result.stdout, result.stderr)
