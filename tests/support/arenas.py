"""Run the arenas in examples/ as their READMEs do, but in this process."""

import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


def play(arena, *words):
    """Returns the exit code, or the message with which it stopped."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as ended:
        patch.setattr(sys, "argv", ["play.py", *map(str, words)])
        runpy.run_path(str(EXAMPLES / arena / "play.py"), run_name="__main__")
    return ended.value.code
